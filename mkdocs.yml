site_name: feedline
site_description: Fast data loading for PyTorch, with the same batches for any worker count and exact resume.
site_dir: build/site
use_directory_urls: false # So that the pages also link up when opened from disk.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: examples/

theme:
  name: readthedocs
  highlightjs: false # It comes from a CDN. Pygments colours the code instead.
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - toc: { permalink: "#" }
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

hooks: [scripts/site_pages.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, examples, src]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/site_docstrings.py]
            docstring_options: { warn_unknown_params: false, warn_missing_types: false } # For "rank, world_size: ...".
            docstring_section_style: list
            heading_level: 3
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            show_labels: false
            show_attribute_values: false

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
  - Guides:
      - Images: images.md
      - Language models: language-models.md
      - Text and tables: tables.md
      - Distributed training: distributed.md
      - Checkpoints: checkpoints.md
      - Your own pipes: your-own-pipes.md
      - Collation: collate.md
      - Remote storage and the cache: storage.md
      - Batches on a device: device.md
      - Ray: ray.md
      - Looking inside: inspecting.md
  - Migration:
      - From torchdata: migration.md
      - From DataLoader: from-dataloader.md
      - From webdataset: from-webdataset.md
  - Reference:
      - Pipes: operators.md
      - Catalogue of operators: catalogue.md
      - The Loader: loader.md
      - StatefulDataLoader: stateful-dataloader.md
      - DataLoader2: dataloader2.md
      - Formats: formats.md
      - When things go wrong: reliability.md
      - Classes and functions: api.md
  - Project:
      - Performance: performance.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md
