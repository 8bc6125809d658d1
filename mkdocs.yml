site_name: feedline
site_description: tf.data's input pipelines and TensorFlow's files, without TensorFlow
site_dir: build/site
strict: true
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn

theme:
  name: readthedocs
  highlightjs: false

hooks: [scripts/docs_hooks.py]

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
  - Start: index.md
  - Reading files: files.md
  - CSV: csv.md
  - TFDS and RLDS: tfds.md
  - Parquet, WebDataset and ArrayRecord: other-formats.md
  - Your own sources: extending.md
  - Disks and stores: storage.md
  - Guide: guide.md
  - Images: images.md
  - Operators: operators.md
  - Coming from tf.data: from-tf-data.md
  - Resuming: resume.md
  - PyTorch, JAX and the GPU: frameworks.md
  - Lightning and Hugging Face: trainers.md
  - Distributed training: distributed.md
  - Mixtures: mixtures.md
  - Saving: saving.md
  - Checkpoints: checkpoints.md
  - Command line: cli.md
  - Finding the bottleneck: tuning.md
  - Performance: performance.md
  - Formats: formats.md
  - API reference: api.md
  - Architecture: architecture.md
  - Contributing: contributing.md
