"""Fine-tune with a plain DataLoader and AdamW: python own_loop.py DATA [MINUTES]"""

import sys
import time

import torch
from torch.utils.data import DataLoader

import retina_nets
from retina_nets.training import VesselLoss

data, seconds = sys.argv[1], 60 * float(sys.argv[2] if len(sys.argv) > 2 else 2)
torch.manual_seed(0)
model = retina_nets.create_model("dt_net", pretrained=True)  # In eval mode: BatchNorm stays fixed.
loader = DataLoader(retina_nets.PatchDataset(data, model.preprocessing, length=10**7), batch_size=4)
optimizer = torch.optim.AdamW(retina_nets.get_parameter_groups(model, learning_rate=2e-4))
peak_rates, start = [group["lr"] for group in optimizer.param_groups], time.monotonic()

for image, label, weight in loader:
    loss = VesselLoss()(model(image), label, weight)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if (progress := (time.monotonic() - start) / seconds) >= 1:
        break
    for group, rate in zip(optimizer.param_groups, peak_rates, strict=True):
        group["lr"] = rate * (1 - progress)

model.save_pretrained("runs/own_loop")
print(f"Loss {loss.item():.3f}. Score it with: retina-nets evaluate --model runs/own_loop")
