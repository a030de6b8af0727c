"""The vLLM that TRL started or connected to, as an engine. TRL still sends it the weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np
import torch

from pair.backends.engines.vllm.sampling import Sampling
from pair.backends.engines.vllm.server import CALLS_AT_ONCE, Server
from pair.backends.engines.vllm.states import StateReader, Tokens, add_states
from pair.backends.engines.vllm.stepping import Stepper
from pair.backends.parallel.collective import Ranks, map_across
from pair.core.engine import Continuation, Request
from pair.errors import require
from pair.integrations.trl.settings import NO_STOP_RULE
from pair.integrations.trl.sharding import reshard


@contextmanager
def without_candidate_sets(args: Any) -> Iterator[None]:
    """Inside, TRL does not start vLLM to return the tokens that truncation left.

    Our correction needs none, and such a vLLM refuses `top_p` without `top_k`.
    """
    corrects = getattr(args, "vllm_importance_sampling_correction", False)
    if corrects:
        args.vllm_importance_sampling_correction = False
    try:
        yield
    finally:
        if corrects:
            args.vllm_importance_sampling_correction = True


class TrlVllm:
    """Every process must make the same calls, and each gets all of the results."""

    def __init__(
        self, trainer: Any, ranks: Ranks, states: StateReader, need_model: Callable[[], None]
    ) -> None:
        """`need_model` is called, in every process, before `states` reads."""
        self._trainer, self._vllm, self._ranks = trainer, trainer.vllm_generation, ranks
        self._states, self._need_model = states, need_model
        self._is_server = trainer.vllm_mode == "server"
        sampling = Sampling(
            tuple(token for token in trainer.eos_token_ids if token is not None),
            trainer.temperature,
            max(0, trainer.top_k or 0),
            trainer.top_p,
            trainer.min_p or 0.0,
            trainer.repetition_penalty,
        )
        self._own: Server | Stepper
        if self._is_server:
            self._own = Server(self._complete, sampling)
            self._context_tokens = self._connect()
            # Only the first process has a client, so all of them form one team.
            self._team_size = ranks.size
        else:
            self._own = Stepper(self._vllm.llm, sampling)
            self._context_tokens = self._vllm.llm.llm_engine.model_config.max_model_len
            self._team_size = self._vllm.tensor_parallel_size
        self._teams = cycle(range(ranks.size // self._team_size))
        self._team_of: dict[int, int] = {}
        self._is_ready = False
        self.prefill_tokens = 0

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        for request in requests:
            require(not (self._is_server and request.stop_rule), NO_STOP_RULE)
            require(
                len(request.sequence) + request.new_tokens <= self._context_tokens,
                f"a prompt of {len(request.prompt)} tokens and max_completion_length do not fit "
                f"vLLM's context of {self._context_tokens}: raise "
                + ("the server's --max-model-len" if self._is_server else "vllm_max_model_length"),
            )
        self._wake()
        results = self._generate(requests)
        add_states(requests, results, self._read)
        generated = self._own.prefill_tokens if self._leads_team else 0
        self.prefill_tokens = sum(self._ranks.gather(generated + self._states.tokens_read))
        return results

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        raise NotImplementedError("TRL sends vLLM the trainer's own weights")

    def release(self) -> None:
        if self._is_ready and self._sleeps:
            self._vllm.llm.sleep(level=2)
            # TRL wakes it by these, when it evaluates.
            self._vllm._llm_weights_sleeping = self._vllm._llm_kv_cache_sleeping = True
        self._is_ready = False
        self._teams = cycle(range(self._ranks.size // self._team_size))
        self._team_of.clear()

    @property
    def _sleeps(self) -> bool:
        return not self._is_server and self._vllm.enable_sleep_mode

    @property
    def _leads_team(self) -> bool:
        return self._ranks.rank % self._team_size == 0

    @torch.no_grad()
    def _wake(self) -> None:
        if self._is_ready:
            return
        reshard(self._trainer.model)
        self._vllm.sync_weights()
        self._trainer._last_loaded_step = self._trainer.state.global_step
        if self._sleeps:
            self._vllm.llm.wake_up(tags=["kv_cache"])
            self._vllm._llm_kv_cache_sleeping = False
        if self._team_size > 1 and not self._is_server:
            # vLLM's collectives can hang if they overlap the last of the trainer's.
            self._trainer.accelerator.wait_for_everyone()
        self._is_ready = True

    def _generate(self, requests: Sequence[Request]) -> list[Continuation]:
        """A team is the processes of one tensor-parallel vLLM, and they all make its calls.

        New rollouts are dealt out in turn, since TRL sizes each vLLM for an equal share. One that
        paused goes back to the team that holds its cache.
        """
        for request in requests:
            if request.key not in self._team_of:
                self._team_of[request.key] = next(self._teams)
        teams = [self._team_of[request.key] for request in requests]
        own_team = self._ranks.rank // self._team_size
        mine = [each for each, team in zip(requests, teams, strict=True) if team == own_team]
        done = self._own.generate(mine) if self._leads_team or not self._is_server else []
        shares = self._ranks.gather(done if self._leads_team else [])[:: self._team_size]
        results = [iter(share) for share in shares]
        return [next(results[team]) for team in teams]

    def _read(self, sequences: list[Tokens]) -> dict[Tokens, np.ndarray]:
        def read(mine: list[Tokens]) -> list[np.ndarray]:
            states = self._states.read(mine)
            return [states[each] for each in mine]

        self._need_model()
        # Neighbours share a prompt, which one process then reads once.
        distinct = sorted(set(sequences))
        owners = [place * self._ranks.size // len(distinct) for place in range(len(distinct))]
        return dict(zip(distinct, map_across(self._ranks, read, distinct, owners), strict=True))

    def _connect(self) -> int:
        """Check the server, and return the length of its context."""
        # It comes with vLLM, and TRL alone does not need it.
        from requests.adapters import HTTPAdapter

        config = None
        if self._ranks.leads:
            client = self._vllm.vllm_client
            config = client.get_server_info()["model_config"]
            retries = client.session.get_adapter(client.base_url).max_retries
            pool = HTTPAdapter(max_retries=retries, pool_maxsize=CALLS_AT_ONCE)
            client.session.mount(client.base_url, pool)
        served: Any = self._ranks.gather(config)[0]
        require(
            served["logprobs_mode"] == "processed_logprobs",
            "PairTrainer needs the probabilities that tokens were drawn with: restart the vLLM "
            "server with --logprobs-mode processed_logprobs",
        )
        return served["max_model_len"]

    def _complete(
        self, tokens: list[int], options: dict[str, Any]
    ) -> tuple[list[int], list[float]]:
        reply = self._vllm.vllm_client.generate([tokens], generation_kwargs=options)
        return reply["completion_ids"][0], [each[0] for each in reply["logprobs"][0]]
