# scripts/docs builds this. It copies the pages into build/pages, with the files that they link to.
site_name: mlflow-paddle-autolog
docs_dir: build/pages
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also opens from disk
exclude_docs: "!.ci"

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # or each page would call Google
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [docs/site.css]

plugins:
  - search:
      separator: '[\s\u200b\-]+'  # jieba puts a zero-width space between Chinese words

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # Anchors as GitHub makes them, for Chinese headings too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: README.md
  - Guides:
      - docs/guides/first-run.md
      - docs/guides/pictures.md
      - docs/guides/promotion.md
      - docs/guides/pages.md
      - docs/guides/text.md
      - docs/guides/chat.md
      - Train a suite: docs/guides/suite.md
      - Run a sweep: docs/guides/sweep.md
      - Train on a cluster: docs/guides/cluster.md
      - docs/guides/divergence.md
  - Reference:
      - Overview:
          - docs/concepts.md
          - docs/compatibility.md
          - docs/differences.md
          - CHANGELOG.md
          - docs/troubleshooting.md
          - docs/performance.md
      - Calling it:
          - docs/options.md
          - docs/api.md
          - docs/commands.md
      - Runs:
          - docs/logged-keys.md
          - docs/evaluation.md
          - docs/diagnosis.md
          - docs/secrets.md
          - docs/checkpoints.md
          - docs/notebooks.md
      - Models:
          - docs/models.md
          - docs/predicting.md
          - docs/pictures.md
          - docs/masks.md
          - docs/pages.md
          - docs/importing.md
          - docs/text.md
          - docs/language-models.md
          - docs/onnx.md
          - docs/exporter.md
          - docs/checks.md
      - After training:
          - docs/scoring.md
          - docs/quantizing.md
      - Unreliable servers:
          - docs/delivery.md
          - docs/offline.md
  - Loops and suites:
      - docs/front-ends/README.md
      - docs/front-ends/loops.md
      - docs/front-ends/tracker.md
      - docs/front-ends/vision.md
      - docs/front-ends/paddleseg.md
      - docs/front-ends/trainers.md
      - docs/front-ends/paddlets.md
      - docs/front-ends/paddlex.md
      - docs/front-ends/propeller.md
      - docs/front-ends/visualdl.md
  - Internals:
      - CONTRIBUTING.md
      - docs/internals/architecture.md
      - docs/internals/formats.md
      - docs/internals/testing.md
  - 简体中文:
      - 简介: README.zh-CN.md
      - docs/guides/first-run.zh-CN.md
