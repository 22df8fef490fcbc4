"""One scorecard of a model's performance, gaps and harm, and the analyses that tabulate it."""
