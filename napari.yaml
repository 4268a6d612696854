name: napari-levelcrf
display_name: Level-set CRF
categories: [Segmentation, Annotation, Measurement, IO]
contributions:
  commands:
    - {id: napari-levelcrf.train, title: Train, python_name: "levelcrf.gui.train.widget:TrainWidget"}
    - {id: napari-levelcrf.segment, title: Segment, python_name: "levelcrf.gui.segment.widget:SegmentWidget"}
    - {id: napari-levelcrf.review, title: Review, python_name: "levelcrf.gui.review.widget:ReviewWidget"}
    - {id: napari-levelcrf.annotate, title: Annotate, python_name: "levelcrf.gui.annotate.widget:AnnotateWidget"}
    - {id: napari-levelcrf.read, title: Open a scan or mask, python_name: "levelcrf.gui.reader:get_reader"}
    - {id: napari-levelcrf.write_labels, title: Save a mask, python_name: "levelcrf.gui.writer:write_labels"}
    - {id: napari-levelcrf.write_scan, title: Save an image, python_name: "levelcrf.gui.writer:write_scan"}
    - {id: napari-levelcrf.brain_tumour, title: Brain tumour, python_name: "levelcrf.gui.reader:brain_tumour"}
    - {id: napari-levelcrf.muscle, title: Muscle, python_name: "levelcrf.gui.reader:muscle"}
    - {id: napari-levelcrf.vertebra, title: Vertebrae, python_name: "levelcrf.gui.reader:vertebra"}
    - {id: napari-levelcrf.real_brain_tumour, title: BraTS, python_name: "levelcrf.gui.reader:real_brain_tumour"}
    - {id: napari-levelcrf.real_hippocampus, title: Hippocampus, python_name: "levelcrf.gui.reader:real_hippocampus"}
  widgets:
    - {command: napari-levelcrf.train, display_name: Train}
    - {command: napari-levelcrf.segment, display_name: Segment}
    - {command: napari-levelcrf.review, display_name: Review}
    - {command: napari-levelcrf.annotate, display_name: Annotate}
  readers:
    - command: napari-levelcrf.read
      accepts_directories: true
      # JPEG and BMP are left to napari: they say nothing of their geometry, and its layers work as scans.
      filename_patterns:
        ["*.nii", "*.nii.gz", "*.hdr", "*.mgz", "*.mgh", "*.mnc", "*.par", "*.head", "*.nrrd", "*.nhdr", "*.mha",
         "*.mhd", "*.dcm", "*.dcm.gz", "*.dicom", "*.ima", "*.tif", "*.tiff", "*.png"]
  writers:
    - command: napari-levelcrf.write_labels
      display_name: Mask on its scan's grid
      layer_types: [labels]
      filename_extensions: [.nii.gz, .nii, .nrrd, .dcm, .tif, .tiff, .png]
    - command: napari-levelcrf.write_scan
      display_name: NIfTI image
      layer_types: [image]
      filename_extensions: [.nii.gz, .nii]
  sample_data:
    - {command: napari-levelcrf.brain_tumour, key: brain-tumour, display_name: Brain tumour MRI (synthetic)}
    - {command: napari-levelcrf.muscle, key: muscle, display_name: Abdominal CT slice (synthetic)}
    - {command: napari-levelcrf.vertebra, key: vertebra, display_name: Lumbar spine CT (synthetic)}
    - command: napari-levelcrf.real_brain_tumour
      key: real-brain-tumour
      display_name: Brain tumour MRI, BraTS 2015 (download, CC BY-NC-SA)
    - command: napari-levelcrf.real_hippocampus
      key: real-hippocampus
      display_name: Hippocampus MRI, Decathlon (download, CC BY-SA)
