"""Rollouts of other libraries' environments, with random actions and a reset whenever an episode ends."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from _array_workloads import Case, Problem, rng
from _workloads import keys

X64 = False  # The libraries expect 32 bits.

HOPPER = """
<mujoco>
  <option timestep="0.005" iterations="4" ls_iterations="8"/>
  <default>
    <joint axis="0 1 0" damping="1" armature="0.1"/>
    <geom type="capsule" size="0.05" contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <geom type="plane" size="9 9 1" conaffinity="1"/>
    <body pos="0 0 1.06">
      <joint type="slide" axis="1 0 0" damping="0"/> <joint type="slide" axis="0 0 1" damping="0"/> <joint damping="0"/>
      <geom fromto="0 0 0.3 0 0 -0.1"/>
      <body pos="0 0 -0.1">
        <joint name="hip" range="-120 10"/> <geom fromto="0 0 0 0 0 -0.45"/>
        <body pos="0 0 -0.45">
          <joint name="knee" range="-10 120"/> <geom fromto="0 0 0 0 0 -0.45"/>
          <body pos="0 0 -0.45">
            <joint name="ankle" range="-45 45"/> <geom fromto="-0.1 0 0 0.25 0 0" contype="1"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator> <motor joint="hip" gear="60"/> <motor joint="knee" gear="60"/> <motor joint="ankle" gear="30"/> </actuator>
</mujoco>
"""


def played(start: Callable[[Array], Any], move: Callable[..., tuple[Any, Any]], steps: int, n: int) -> Problem:
    """`move(state, key, key)` gives the next state and what a learner would see, of which every entry is summed."""

    def f(key: Array) -> Array:
        def step(state: Any, key: Array) -> tuple[Any, Array]:
            state, seen = move(state, *jax.random.split(key))
            return state, sum(jnp.sum(leaf, dtype=jnp.float32) for leaf in jax.tree.leaves(seen))

        every = jax.random.split(key, 1 + steps)
        return lax.scan(step, start(every[0]), every[1:])[1]

    return f, (keys(n),)


def legal_action(key: Array, mask: Array) -> Array:
    return jnp.argmax(jnp.where(mask, jax.random.uniform(key, mask.shape), -1))


def of_gymnax(name: str, steps: int, n: int) -> Problem:
    if name.startswith("Craftax"):
        from craftax.craftax_env import make_craftax_env_from_name

        env = make_craftax_env_from_name(name, auto_reset=True)
    else:
        import gymnax

        env = gymnax.make(name)[0]

    def move(state: Any, choice: Array, chance: Array) -> tuple[Any, Any]:
        action = jax.random.randint(choice, (), 0, env.num_actions)
        seen, state, reward, *_ = env.step(chance, state, action, env.default_params)
        return state, (seen, reward)

    return played(lambda key: env.reset(key, env.default_params)[1], move, steps, n)


def of_pgx(name: str, steps: int, n: int) -> Problem:
    import pgx.experimental

    game = pgx.make(name)
    step = pgx.experimental.auto_reset(game.step, game.init)

    def move(state: Any, choice: Array, chance: Array) -> tuple[Any, Any]:
        state = step(state, legal_action(choice, state.legal_action_mask), chance)
        return state, (state.observation, state.rewards)

    return played(game.init, move, steps, n)


def of_jumanji(name: str, steps: int, n: int) -> Problem:
    import jumanji.wrappers

    env = jumanji.wrappers.AutoResetWrapper(jumanji.make(name))

    def move(both: Any, choice: Array, _: Array) -> tuple[Any, Any]:
        state, timestep = env.step(both[0], legal_action(choice, both[1].observation.action_mask))
        return (state, timestep), (timestep.observation, timestep.reward)

    return played(env.reset, move, steps, n)


def of_xminigrid(name: str, steps: int, n: int) -> Problem:
    import xminigrid.wrappers

    env, params = xminigrid.make(name)
    env = xminigrid.wrappers.GymAutoResetWrapper(env)

    def move(timestep: Any, choice: Array, _: Array) -> tuple[Any, Any]:
        timestep = env.step(params, timestep, jax.random.randint(choice, (), 0, env.num_actions(params)))
        return timestep, (timestep.observation, timestep.reward)

    return played(functools.partial(env.reset, params), move, steps, n)


def hopper(n: int) -> Problem:
    """From the torques of 20 steps, during which it lands, to its pose."""
    import mujoco
    from mujoco import mjx

    model = mjx.put_model(mujoco.MjModel.from_xml_string(HOPPER))

    def f(torques: Array) -> Array:
        def step(data: Any, torque: Array) -> tuple[Any, None]:
            return mjx.step(model, data.replace(ctrl=torque)), None

        return lax.scan(step, mjx.make_data(model), torques)[0].qpos

    return f, (rng().uniform(-1, 1, (n, 20, 3)).astype(jnp.result_type(float)),)


def rollouts(library: Callable[..., Problem], name: str, steps: int) -> Case:
    return Case(functools.partial(library, name, steps), (256,), rtol=1e-3, may_differ=0.02)


CASES = {
    "gymnax Acrobot": rollouts(of_gymnax, "Acrobot-v1", 100),
    "gymnax Breakout": rollouts(of_gymnax, "Breakout-MinAtar", 100),
    "Craftax-Classic": rollouts(of_gymnax, "Craftax-Classic-Symbolic-v1", 10),
    "pgx Othello": rollouts(of_pgx, "othello", 64),
    "pgx backgammon": rollouts(of_pgx, "backgammon", 16),
    "Jumanji Snake": rollouts(of_jumanji, "Snake-v1", 64),
    "Jumanji 2048": rollouts(of_jumanji, "Game2048-v1", 64),
    "xminigrid FourRooms": rollouts(of_xminigrid, "MiniGrid-FourRooms", 64),
    "MJX hopper": Case(hopper, (256,), rtol=1e-2, may_differ=0.02),
}
