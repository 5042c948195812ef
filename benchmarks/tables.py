"""Tables as Markdown."""

import pandas as pd


def markdown(table: pd.DataFrame) -> str:
    """Lay a table out, with three significant digits."""
    cells = table.map(
        lambda x: f"{float(f'{x:.3g}'):,g}" if isinstance(x, float) else x
    ).reset_index()
    rows = [cells.columns, ["---"] * cells.shape[1], *cells.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
