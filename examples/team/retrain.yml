# A GitHub Actions workflow, for .github/workflows/ in the repository that holds headwater.toml and
# headwater.lock. The project needs `[storage]`, since a job's disk does not last.
name: retrain

on:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency: headwater

jobs:
  retrain:
    runs-on: self-hosted  # it must reach your sources, database and bucket, and have Headwater
    env:
      HEADWATER_KEY: ${{ secrets.HEADWATER_KEY }}
      PGPASSWORD: ${{ secrets.PGPASSWORD }}
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
    steps:
      - uses: actions/checkout@v4

      - name: Retrain
        run: |
          status=0
          headwater run || status=$?
          case "$status" in
            0) ;;
            3) echo "::warning::The gate held a model. 'headwater show release' says why." ;;
            2) echo "::error::A source file or a setting needs correcting."; exit 2 ;;
            *) echo "::error::A step or a check failed."; exit "$status" ;;
          esac

      - name: Recheck the ledger, the store and past erasures
        run: headwater verify

      - name: Delete the working copy, which no erasure would reach here
        if: always()
        run: rm -rf .headwater
