"""A backbone that was trained on patches, slid over a larger volume."""

import torch
from torch import Tensor, nn

from feal.errors import InputError

OVERLAP = 0.25


class Windows(nn.Module):
    """Where windows overlap their features are blended, and so are the logits of a linear head."""

    weights: Tensor

    def __init__(self, body: nn.Module, size: tuple[int, ...]) -> None:
        super().__init__()
        try:
            from monai.data.utils import compute_importance_map
            from monai.inferers.utils import sliding_window_inference
        except ImportError:
            raise InputError("A volume larger than model.patch needs MONAI: pip install monai.") from None
        self.body, self.size, self._slide = body, size, sliding_window_inference
        self.register_buffer("weights", compute_importance_map(size, "gaussian"), persistent=False)

    def forward(self, volumes: Tensor) -> Tensor:
        if volumes.shape[2:] == self.size:
            features: Tensor = self.body(volumes)
            return features
        batch = volumes.shape[0]

        def of_window(folded: Tensor) -> Tensor:
            features = torch.flatten(self.body(torch.unflatten(folded[0], 0, (batch, -1))), 0, 1)[None]
            return features.clone() if features.requires_grad else features  # MONAI weights it in place.

        # The batch goes as channels. MONAI would loop over it, which ONNX can hold for one size only.
        blended = self._slide(
            volumes.flatten(0, 1)[None], self.size, 1, of_window, OVERLAP, roi_weight_map=self.weights
        )
        assert isinstance(blended, Tensor)
        return torch.unflatten(blended[0], 0, (batch, -1))
