site_name: feedline
site_description: tf.data's input pipelines and TensorFlow's files, without TensorFlow
docs_dir: build/docs  # scripts/stage_docs.py fills it
site_dir: build/site
use_directory_urls: false
validation:
  anchors: warn

theme:
  font: false  # so that a page loads nothing from elsewhere
  features: [navigation.sections, navigation.footer, content.code.copy]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - feedline: index.md
  - Tutorial: tutorial.md
  - Jobs:
      - job-images.md
      - job-robots.md
      - job-pretraining.md
      - job-recommender.md
  - Reading:
      - TFRecords and text: files.md
      - CSV: csv.md
      - TFDS and RLDS: tfds.md
      - Parquet, WebDataset, ArrayRecord: other-formats.md
      - Your own sources: extending.md
      - Disks and stores: storage.md
  - Pipelines:
      - Elements, parsing and errors: guide.md
      - Images: images.md
      - Mixtures: mixtures.md
      - Saving and caching: saving.md
      - Finding the bottleneck: tuning.md
  - Training:
      - Resuming: resume.md
      - PyTorch, JAX and the GPU: frameworks.md
      - Lightning and Hugging Face: trainers.md
      - Many ranks: distributed.md
      - TensorFlow's checkpoints: checkpoints.md
  - Reference:
      - Operators: operators.md
      - Coming from tf.data: from-tf-data.md
      - Command line: cli.md
      - API: api.md
      - Performance: performance.md
      - Stored formats: formats.md
      - Architecture: architecture.md
      - Contributing: contributing.md
