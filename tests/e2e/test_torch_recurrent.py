"""A recurrent network, as PyTorch exports it to ONNX."""

import numpy as np
import pytest
from onnx_graphs import run_file

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(50, 12)
        self.lstm = torch.nn.LSTM(12, 16, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = torch.nn.GRU(32, 10, batch_first=True)
        self.head = torch.nn.Linear(10, 7)

    def forward(self, words):
        states, last = self.gru(self.lstm(self.embed(words))[0])
        return self.head(states), self.head(last[0]).topk(3).indices


@pytest.mark.filterwarnings("ignore")
def test_a_tagger_of_any_length_agrees_with_pytorch(hone):
    torch.manual_seed(0)
    tagger, words = Tagger().eval(), torch.randint(50, (2, 23))
    torch.onnx.export(
        tagger,
        words[:, :9],
        hone.folder / "tagger.onnx",
        input_names=["words"],
        output_names=["tags", "best"],
        dynamic_axes={"words": {1: "length"}},
        dynamo=False,
    )
    inputs = {"words": words.numpy()}
    actual = run_file(hone, "tagger.onnx", inputs, ["tags", "best"], "length=1..64")
    for ours, theirs in zip(actual, tagger(words), strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-5, 1e-6, strict=True)
