site_name: kubeffect
strict: true
theme: readthedocs

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - Concepts:
      - concepts/how-it-works.md
      - concepts/postgres.md
      - concepts/guarantees.md
      - concepts/failure-modes.md
      - concepts/threat-model.md
      - concepts/fault-testing.md
  - Protect calls:
      - guides/protect.md
      - guides/adopt.md
      - guides/resume.md
      - guides/integrations.md
      - guides/frameworks.md
      - guides/proxy.md
      - guides/exec.md
      - guides/mcp.md
      - guides/runs.md
      - guides/testing.md
      - guides/tracing.md
  - Set rules:
      - guides/policies.md
      - guides/approvals.md
      - guides/verifiers.md
      - guides/evidence.md
      - guides/lint.md
  - Operate it:
      - guides/install.md
      - guides/gitops.md
      - guides/backup.md
      - guides/postgres.md
      - guides/postgres-move.md
      - guides/capacity.md
      - guides/doubts.md
      - guides/inbox.md
      - guides/runbook.md
  - Reference:
      - reference/effect.md
      - reference/effectpolicy.md
      - reference/effectverifier.md
      - reference/verifier-kinds.md
      - reference/effectrun.md
      - reference/python.md
      - reference/cli.md
      - reference/inbox.md
      - reference/proxy.md
      - reference/exec.md
      - reference/mcp.md
      - reference/lint.md
      - reference/chart.md
      - reference/operator.md
      - reference/database.md
      - reference/clusters.md
      - reference/formats.md
      - reference/protocol.md
      - reference/performance.md
  - glossary.md
