name: models
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  optimize:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # GRAPHOPT_PACKAGE is where you keep graphopt: the URL of a wheel, or git+https://...
      - run: pipx install "$PACKAGE"
        env:
          PACKAGE: ${{ vars.GRAPHOPT_PACKAGE }}
      - run: graphopt optimize models/*.tflite -o build/ --server "$URL" --target gpu --require full --report report.md
        env:
          URL: ${{ vars.GRAPHOPT_URL }}
          GRAPHOPT_API_KEY: ${{ secrets.GRAPHOPT_API_KEY }}
      - if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        run: gh pr comment "$NUMBER" --body-file report.md --edit-last --create-if-none
        env:
          NUMBER: ${{ github.event.number }}
          GH_TOKEN: ${{ github.token }}
