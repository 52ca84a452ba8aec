#!/usr/bin/env bash
# promote.sh VERSION: makes that version the champion, if it wins.
set -e
mlflow-paddle evaluate "models:/pictures/$1" digits/test --baseline models:/pictures@champion \
    --require "accuracy>=0.9" --require "improvement>0" --log-samples 6
python -c "import mlflow; mlflow.MlflowClient().set_registered_model_alias('pictures', 'champion', $1)"
echo "Version $1 is the champion."
