"""The transformers engine keeps the contract that vLLM's tests also inherit."""

import pytest
from support.engine_contract import ENDS, TEMPERATURE, EngineContract, contract_model

from pair.backends.engines.transformers.engine import TransformersEngine


class TestTransformers(EngineContract):
    @pytest.fixture
    def shared_engine(self):
        return TransformersEngine(contract_model(), ENDS, TEMPERATURE)
