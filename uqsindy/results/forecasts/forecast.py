"""What `Posterior.predict` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...data.runs import Data
from .bands import Bands

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Forecast(Bands):
    """What the posterior predicts. `Posterior.predict` makes one.

    Attributes:
        draws: The states without measurement noise, with dims (draw, time, state), then x and y for
            a field. A draw is NaN from the time at which it blows up.
        observed: The measurements of the run that is forecast, or None after a new start.
        run: That run's label.
        time_origin: The date from which `time` counts in days, if the data had dates. The draws and bands then have
            a coordinate `date` too.
        filtered: With process noise or correlated noise, the record's states given the measurements up to each time.
    """

    def plot(self, prob: float = 0.9, *, axes: Any = None, held_out: Data | None = None) -> Figure:
        """Draw the median and both bands over the data, one panel for each state.

        Args:
            prob: The bands' probability.
            axes: Where to draw: an Axes for each panel, or a figure or subfigure to lay out.
            held_out: Measurements that the fit has not seen, to draw as open circles.
        """
        from ...plots.series import RunPanels, plot_bands
        from .drawing import series_of

        return plot_bands(
            [RunPanels(series_of(self, prob, held_out), note=self._caveats())], self.time_name, prob, axes
        )
