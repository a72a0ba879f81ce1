# The α schedule only: 10 networks, since θ affects only `ramp`.
alignment.schedule: {grid: [ramp, linear, cosine, constant]}
alignment.theta: {grid: [3, 10]}
alignment.weight: {grid: [0.3, 1.0]}
