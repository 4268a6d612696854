name: napari-levelcrf
display_name: Level-set CRF
categories: [Segmentation, Annotation, Measurement, IO]
contributions:
  commands:
    - {id: napari-levelcrf.train, title: Train, python_name: "levelcrf.gui.train.widget:TrainWidget"}
    - {id: napari-levelcrf.segment, title: Segment, python_name: "levelcrf.gui.segment.widget:SegmentWidget"}
    - {id: napari-levelcrf.review, title: Review, python_name: "levelcrf.gui.review.widget:ReviewWidget"}
    - {id: napari-levelcrf.annotate, title: Annotate, python_name: "levelcrf.gui.annotate.widget:AnnotateWidget"}
  widgets:
    - {command: napari-levelcrf.train, display_name: Train}
    - {command: napari-levelcrf.segment, display_name: Segment}
    - {command: napari-levelcrf.review, display_name: Review}
    - {command: napari-levelcrf.annotate, display_name: Annotate}
