"""Put the layers into a segmentation_models.pytorch U-Net, and take one training step."""

import segmentation_models_pytorch as smp
import torch

from retina_nets.layers import AMSConv, DeformConv
from retina_nets.training import VesselLoss, get_parameter_groups

unet = smp.Unet("resnet18", encoder_weights=None)
for block in unet.decoder.blocks[2:]:
    block.conv2[0] = DeformConv.from_conv(block.conv2[0])
    block.attention2 = AMSConv(block.conv2[0].out_channels)

images, vessels = torch.randn(2, 3, 64, 64), (torch.rand(2, 1, 64, 64) > 0.9).float()
optimizer = torch.optim.AdamW(get_parameter_groups(unet))
loss = VesselLoss()(unet(images), vessels)
loss.backward()
optimizer.step()
print(f"Loss {loss.item():.3f}")
