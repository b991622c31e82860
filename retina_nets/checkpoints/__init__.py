"""One format for bundled, local and Hub weights: safetensors, `config.json` and a model card."""
