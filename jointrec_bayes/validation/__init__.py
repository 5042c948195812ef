"""Model-free summaries of the outcomes, and the accuracy of forecasts against them."""
