site_name: datamodules
site_description: Exact and fast PyTorch Lightning DataModules
use_directory_urls: false  # So that the pages can be opened without a server.
strict: true

theme:
  name: readthedocs
  highlightjs: false  # It would come from a CDN.
  navigation_depth: 3
extra_css: [docs/site.css]

hooks: [docs/site_files.py, docs/site_api.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, datamodules]
exclude_docs: |
  /*.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: "#"}
  - pymdownx.highlight: {noclasses: true, pygments_style: friendly}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_signature_annotations: true
            separate_signature: true
            line_length: 88
            docstring_section_style: list
            members_order: source
            show_bases: false  # Most are private. docs/site_api.py names the public one.

# Paths are from the repository's root, which docs/site_files.py makes the site's root too.
nav:
  - Start:
      - Home: README.md
      - Commands: docs/commands.md
      - Compared with others: docs/comparison.md
      - Moving here: docs/migrating.md
  - Images:
      - Data sets: docs/datasets.md
      - Image tables: docs/image-tables.md
      - Shards and archives: docs/shards.md
      - Masks and boxes: docs/masks-and-boxes.md
      - Images with captions: docs/captions.md
      - Embeddings: docs/embeddings.md
  - Sound:
      - Labelled sounds: docs/audio.md
      - Speech: docs/speech.md
  - Text:
      - Language models: docs/text.md
      - Conversations: docs/chat.md
      - Preferences: docs/preferences.md
      - Translations and summaries: docs/seq2seq.md
      - Labelled texts: docs/text-classification.md
      - Tagged words: docs/token-classification.md
  - Tables and science:
      - Scientific data: docs/science.md
      - Tables: docs/tables.md
      - Forecasting: docs/forecasting.md
      - From a table to forecasts: docs/forecasts.md
      - NetCDF and Zarr: docs/cubes.md
      - Graphs: docs/graphs.md
  - Any data:
      - Any columns: docs/records.md
      - Recipes: docs/recipes.md
      - Your own Dataset: docs/your-dataset.md
      - Adding a data set: docs/adding.md
      - Combining: docs/combined.md
  - At scale:
      - Buckets and URLs: docs/object-stores.md
      - Many GPUs and nodes: docs/distributed.md
      - Accelerate and transformers: docs/accelerate.md
      - Feeding a GPU: docs/gpus.md
      - Loss spikes: docs/loss-spikes.md
  - Reference:
      - Options: docs/options.md
      - API: docs/api.md
      - Promises: docs/promises.md
      - Limits: docs/limits.md
      - Performance: docs/performance.md
  - The project:
      - Architecture: docs/architecture.md
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md
      - Licence: LICENSE
