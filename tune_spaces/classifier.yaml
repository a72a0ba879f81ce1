# Classifier keys only: all trials share one network for each fold.
selection.fraction: {grid: [0.02, 0.05, 0.1, 0.2]}
elm.hidden_size: {grid: [250, 500, 1000, 2000]}
elm.beta: {grid: [0.01, 0.025, 0.05, 0.1, 0.2]}
