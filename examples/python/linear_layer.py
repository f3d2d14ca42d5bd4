"""A linear layer with its bias and activation in one kernel, checked against PyTorch."""

import torch

import tilery as ty

device = "cuda" if torch.cuda.is_available() else "cpu"
layer = torch.nn.Linear(512, 1024, dtype=torch.bfloat16, device=device)
x = torch.randn(4, 100, 512, dtype=torch.bfloat16, device=device)

y = ty.gemm(x, layer.weight.T, bias=layer.bias, activation="gelu")

expected = torch.nn.functional.gelu(x.double() @ layer.weight.T.double() + layer.bias)
torch.testing.assert_close(y.double(), expected, rtol=2**-7, atol=1e-4)
print(f"passed on {y.device}: {y.dtype} {list(y.shape)}")
