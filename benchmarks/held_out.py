"""How well a fit's held-out error predicts the error on a fresh record, on simulated plants. See docs/benchmarks.md."""

import argparse
import logging
from functools import partial

import numpy as np

import lmssn
from simulated import Plant, lag, steps

FACTOR = 1.5
KINDS = {
    "noise": {"samples": 3000},
    "drift": {"samples": 3000},
    "offsets": {"samples": 400, "records": 10},
    "snippets": {"samples": 60, "records": 40},
    "short": {"samples": 700},
    "several outputs": {"samples": 3000},
}


def random_plant(number, outputs, random, samples):
    """Each output is a bend between two lags, with a gain that the other input moves. `number` draws the plant."""
    plant = np.random.default_rng(number)
    u = steps(random, samples + 200, 2, hold=plant.integers(5, 20))
    columns = []
    for _ in range(outputs):
        drive = lag(u @ plant.normal(0, 1, 2), plant.uniform(0, 0.7))
        columns.append(lag(np.tanh(drive) * (1 + plant.uniform(0, 0.6) * u[:, 1]), plant.uniform(0.3, 0.9)))
    return u[200:], np.column_stack(columns)[200:]


def drawn(number):
    kind, random = list(KINDS)[number % len(KINDS)], np.random.default_rng([number, 1])
    noise, slow = np.exp(random.uniform(np.log(0.02), np.log(0.5))), random.uniform(0.05, 0.6)
    disturbance = {"drift": {"drift": slow}, "offsets": {"offset": slow / 2}}.get(kind, {})
    run = partial(random_plant, number, 3 if kind == "several outputs" else 1)
    return kind, Plant(run, noise=noise, **KINDS[kind], **disturbance)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, default=36)
    parser.add_argument("--first", type=int, default=0, help="the number of the first plant")
    arguments = parser.parse_args()
    logging.getLogger("lmssn").setLevel("ERROR")
    print("| Plant | Kind | Fresh over held-out error | Said that it cannot tell |\n|---|---|---|---|")
    close, doubted = [], []
    for number in range(arguments.first, arguments.first + arguments.plants):
        kind, plant = drawn(number)
        model = lmssn.fit(plant.training(number))
        fresh = model.evaluate(plant.recorded([number, 1], max(plant.samples, 1000))[:2], warmup=50).rmse
        ratios = [fresh[each.name] / each.scale / model.findings.held_out_errors[each.name] for each in model.outputs]
        close.append(min(ratios) >= 1 / FACTOR and max(ratios) <= FACTOR)
        doubted.append(bool(model.findings.doubtful))
        print(f"| {number} | {kind} | {', '.join(f'{ratio:.2f}' for ratio in ratios)} | {doubted[-1]} |", flush=True)
    close, doubted = np.array(close), np.array(doubted)
    print(
        f"\nOf {len(close)} plants, {close.sum()} are within {FACTOR} times, and {doubted.sum()} fits could not tell."
    )
    print(f"{np.sum(~close & ~doubted)} are further off without a word.")


if __name__ == "__main__":
    main()
