"""Fine-tune on a directory with images/ and labels/: python fine_tune.py DATA [MINUTES]"""

import sys

import retina_nets
from retina_nets.training import load_recipe

data, minutes = sys.argv[1], float(sys.argv[2]) if len(sys.argv) > 2 else 5
recipe = load_recipe("fine_tune").replace(minutes=minutes)
model = retina_nets.train("dt_net.general", data, "runs/fine_tuned", recipe)
print(f"Trained for {model.config.history.runs[-1].steps} steps. See runs/fine_tuned/log.csv.")
