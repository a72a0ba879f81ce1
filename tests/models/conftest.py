import pytest
import safetensors.torch
import torch
import torchvision


@pytest.fixture(scope="package")
def resnet18():
    torch.manual_seed(0)
    return torchvision.models.resnet18().eval()


@pytest.fixture(scope="package")
def resnet18_file(resnet18, tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    safetensors.torch.save_file(resnet18.state_dict(), file)
    return str(file)
