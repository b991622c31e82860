"""Add the layers to a torchvision ResNet, without changing its output."""

import torch
import torchvision

from retina_nets import GCT, convert_to_deformable

resnet = torchvision.models.resnet18().eval()
x = torch.randn(1, 3, 96, 96)
expected = resnet(x)

convert_to_deformable(resnet.layer3)
resnet.layer4.append(GCT(512))

torch.testing.assert_close(resnet(x), expected, rtol=1e-3, atol=1e-3)
print("The output is the same, and the offsets and gates are ready to train.")
