import torch

from amsf_ray.models.batch_norm import DomainBatchNorm, forward_by_domain


def test_domain_batch_norm_normalises_domains_separately_and_tracks_only_the_target():
    torch.manual_seed(0)
    target, source = torch.randn(4, 3, 5, 5), 9 + 3 * torch.randn(4, 3, 5, 5)
    layer, reference = DomainBatchNorm(3), torch.nn.BatchNorm2d(3)
    expected = torch.cat([reference(target), torch.nn.BatchNorm2d(3)(source)])
    torch.testing.assert_close(forward_by_domain(layer, torch.cat([target, source]), 2), expected)
    torch.testing.assert_close(layer.eval()(target), reference.eval()(target))
