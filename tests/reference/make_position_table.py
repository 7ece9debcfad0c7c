"""Writes transformers' resampling of the OpenTau fixture's position table, for pictures of 252 pixels.

Run it in tests/fixtures, with PyTorch and transformers.
"""

import numpy as np
import torch
from safetensors.torch import load_file
from transformers.models.siglip.modeling_siglip import SiglipVisionConfig, SiglipVisionEmbeddings

tensors = load_file("opentau-pi05/checkpoint/model.safetensors")
(table,) = (values for name, values in tensors.items() if name.endswith("position_embedding.weight"))
width = table.shape[1]
embeddings = SiglipVisionEmbeddings(SiglipVisionConfig(hidden_size=width, image_size=224, patch_size=14))
embeddings.position_embedding.weight.data = table.float()
resampled = embeddings.interpolate_pos_encoding(torch.zeros(1, 18 * 18, width), 252, 252)
np.save("process/position_table_252.npy", resampled[0].detach().numpy())
