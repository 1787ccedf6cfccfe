# To use this hook, add to your .pre-commit-config.yaml:
#
#   repos:
#     - repo: https://github.com/OWNER/evalsync
#       rev: REF
#       hooks: [{id: evalsync-validate, args: [--strict]}]
#
# It needs python3.15 on PATH, or a later version in the hook's `language_version`.
- id: evalsync-validate
  name: evalsync validate
  description: Check evalsync manifests, and the files that they include, without calling any service.
  language: python
  language_version: python3.15
  entry: evalsync validate
  # A manifest can include a file of any name, and deleting that file breaks it too.
  always_run: true
  pass_filenames: false
