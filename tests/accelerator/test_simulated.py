"""The simulation refuses what CUDA refuses. Where there is a GPU, these hold CUDA to the same."""

import pytest
import torch

pytestmark = pytest.mark.usefixtures("any_gpu")


@pytest.mark.parametrize(
    "slip",
    [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: gpu[:2].T @ cpu[:2],
        lambda gpu, cpu: torch.cat([cpu, gpu.exp()]),
        lambda gpu, cpu: cpu[gpu.long()],
        lambda gpu, cpu: cpu.add_(gpu.sum()),
        lambda gpu, cpu: gpu.gather(0, cpu.long()),
        lambda gpu, cpu: torch.nn.Linear(3, 3).to("cuda")(cpu),
        lambda gpu, cpu: torch.autograd.grad(gpu.requires_grad_().sum(), gpu)[0] * cpu,
        lambda gpu, cpu: torch.randn(3, device="cuda", generator=torch.Generator()),
        lambda gpu, cpu: gpu.numpy(),
    ],
)
def test_tensors_of_two_devices_may_not_meet(slip):
    with pytest.raises((RuntimeError, TypeError), match=r"device|cuda"):
        slip(torch.ones(3, 3, device="cuda"), torch.ones(3, 3))


def test_indices_and_single_numbers_may_stay_on_the_cpu():
    cpu = torch.arange(3)
    gpu = cpu.to("cuda")
    found = gpu[cpu.flip(0)] * torch.tensor(2)
    assert (found.device.type, cpu.device.type) == ("cuda", "cpu")
    assert found.cpu().numpy().tolist() == [4, 2, 0]
