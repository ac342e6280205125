import itertools
import sys

from turns import take_turn

library, kubeconfig = sys.argv[1:]
sys.path.insert(0, library)

import kubeffect  # noqa: E402


@kubeffect.Ledger(kubeconfig=kubeconfig).protect("bench.noop", key="noop:{number}")
def noop(number: int, amount: int, currency: str = "EUR") -> None: ...


for number in itertools.count():
    noop(number, 4200)
    take_turn()
