site_name: swe-pool
site_description: A container pool for training and evaluating coding agents
strict: true
use_directory_urls: false # So that site/index.html also works with no server.
hooks: [scripts/docs_site.py]
watch: [README.md, CHANGELOG.md]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The site loads nothing from elsewhere.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
extra_css: [site.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            filters: ["!^_"]
            members_order: source
            preload_modules: [pool_protocol]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
  - Guides:
      - Train: train.md
      - Evaluate: evaluate.md
      - Use your framework: frameworks.md
      - Run a cluster: cluster.md
  - Rewards:
      - Grading: grading.md
      - Reward integrity: rewards.md
  - Tasks:
      - Datasets: datasets.md
      - Task families: families.md
      - Harbor tasks: harbor.md
      - Your own tasks: own-tasks.md
      - Batch commands: batch.md
  - Leases:
      - The Python client: client.md
      - Commands and diffs: protocol.md
      - Programs, files and folders: files.md
      - Processes and shells: processes.md
      - Containers: containers.md
      - Networks: networks.md
      - Limits: limits.md
  - Frameworks:
      - E2B, slime and verifiers: e2b.md
      - Harbor: harbor-environment.md
      - Inspect: inspect.md
      - mini-swe-agent: mini-swe-agent.md
      - NeMo Gym: nemo-gym.md
      - OpenEnv: openenv.md
      - OpenHands: openhands.md
      - swe-rl: moving-over.md
  - Running a pool:
      - Operations: operations.md
      - Deployment: deployment.md
      - Rootless and Slurm: rootless.md
      - Gateway: gateway.md
      - Kubernetes: kubernetes.md
      - Security: security.md
      - Faults: faults.md
  - Reference:
      - Python API: api.md
      - HTTP routes: routes.md
      - Command line: commands.md
      - Settings: settings.md
      - Metrics: metrics.md
  - The project:
      - Performance: performance.md
      - Architecture: architecture.md
      - Contributing: contributing.md
      - Changelog: changelog.md
