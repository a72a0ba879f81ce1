# Optimiser, schedule and classifier. Use with a budget: --trials 900 gives 30 networks.
training.backbone_rate: {loguniform: [0.0001, 0.01]}
training.branch_rate: {loguniform: [0.001, 0.03]}
training.weight_decay: {loguniform: [0.00001, 0.001]}
network.branch_channels: {choice: [128, 256, 512]}
alignment.schedule: {choice: [ramp, linear, cosine, constant]}
alignment.theta: {loguniform: [1, 50]}
alignment.weight: {loguniform: [0.03, 3]}
selection.fraction: {loguniform: [0.01, 0.3]}
elm.hidden_size: {choice: [100, 250, 500, 1000, 2000, 4000]}
elm.beta: {loguniform: [0.003, 0.3]}
