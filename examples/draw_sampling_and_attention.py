"""Draw where DT-Net's deformable convolution samples, and the attention weights of one query."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

import retina_nets

LEVEL, STRIDE, CROP_SIZE = 2, 4, 192
model = retina_nets.create_model("dt_net", pretrained=True)
image = retina_nets.create_transform(model)(Path(__file__).with_name("retina.jpg"))
image = image[None, :, 64 : 64 + CROP_SIZE, 128 : 128 + CROP_SIZE]

stage, activations = model.encoder[LEVEL], {}
stage.deformable.register_forward_pre_hook(lambda _, inputs: activations.update(features=inputs[0]))
stage.attention.value.register_forward_hook(lambda *call: activations.update(values=call[2]))
stage.attention.output.register_forward_pre_hook(
    lambda _, inputs: activations.update(attended=inputs[0])
)
model(image)

figure = Figure((10, 5), layout="constrained")
taps, attention = figure.subplots(1, 2)
for axes, title in ((taps, "Sampling points, sized by their mask"), (attention, "Attention")):
    axes.imshow(image[0, 1].numpy(), cmap="gray", extent=(0, CROP_SIZE, CROP_SIZE, 0))
    axes.set(title=title, xticks=[], yticks=[])

offsets, mask = stage.deformable.conv.offsets(activations["features"].detach())
grid = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
for y, x in torch.cartesian_prod(*[torch.arange(4, CROP_SIZE // STRIDE, 8)] * 2):
    points = (torch.stack([y, x]) + grid + offsets[0, :, y, x].view(9, 2) + 0.5) * STRIDE
    taps.scatter(*points.T.flip(0).numpy(force=True), s=40 * mask[0, :, y, x].numpy(force=True))

# The output is linear in the values, so its gradient is the attention: here, of the first head.
y, x = 22, 26
(weights,) = torch.autograd.grad(activations["attended"][0, 0, y, x], activations["values"])
weights = weights[0, 0]
attention.imshow(
    weights.numpy(), alpha=0.6 * (weights > 0).float().numpy(), extent=(0, CROP_SIZE, CROP_SIZE, 0)
)
attention.plot((x + 0.5) * STRIDE, (y + 0.5) * STRIDE, "r+", markersize=14)
figure.savefig("sampling_and_attention.png", dpi=80)
print(f"The attention weights sum to {weights.sum():.3f}.")
