name: napari-levelcrf
display_name: Level-set CRF
