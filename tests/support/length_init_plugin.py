import workbench
from workbench import Transplant, hookimpl


class LengthInit(Transplant):
    """Swap in a tokenizer; a new row is the mean of its old subwords, weighted by their bytes."""

    name = "length-init"

    def initialize(self, subject, target, context):
        import numpy as np

        lengths = np.array([len(data) for data in subject.vocabulary.token_bytes])

        def rows_for(name):
            table = subject.tables[name]
            rows = np.empty((len(target.new_ids), *table.shape[1:]), np.float32)
            rows[:] = workbench.mean_row(table)  # For a token that has no old subwords.
            for row, id_ in enumerate(target.new_ids):
                ids = list(target.subwords[id_])
                if lengths[ids].sum():
                    rows[row] = np.average(table[ids].astype(np.float32), 0, lengths[ids])
            return rows

        return target.with_new_rows(rows_for)


@hookimpl
def workbench_steps():
    return [LengthInit]
