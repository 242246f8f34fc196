name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call: # before a release
  schedule:
    - cron: "0 5 * * 1" # new releases of the libraries can break code that has not changed

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # one check installs from this clone, by its git URL
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.12
            3.13
      - run: .ci/run
