"""Push a model to a private repository, and load it back: python share_on_hub.py OWNER/NAME

Run `hf auth login` first.
"""

import sys

import retina_nets

repository = sys.argv[1]
print(retina_nets.create_model("dunet.drive").push_to_hub(repository))
model = retina_nets.create_model(f"hf-hub:{repository}")
print(f"Loaded {model.architecture}, with F1 {model.config.history.scores[0].metrics['f1']:.4f}.")
