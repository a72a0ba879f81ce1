# The α schedule and the classifier. `amsf tune` searches this unless it is given --space.
alignment.schedule: {grid: [ramp, linear, cosine, constant]}
alignment.theta: {loguniform: [2, 30]}
alignment.weight: {loguniform: [0.1, 3]}
elm.hidden_size: {grid: [250, 500, 1000, 2000]}
elm.beta: {grid: [0.01, 0.025, 0.05, 0.1, 0.2]}
