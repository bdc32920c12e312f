"""The same networks in Keras 3 on TensorFlow. Tracing their graphs is not timed in the races."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from benchmarks.speed.race import (
    CHANNELS,
    CLIP,
    MEMORY,
    VALIDATE_EVERY,
    WINDOW,
    Curve,
    Days,
    Race,
    Timing,
    repeat,
)

Network = Callable[[keras.KerasTensor, int], keras.KerasTensor]  # of runs, and ``every``


def f1() -> Network:
    """It has no batch norm, which only costs time on inputs that are standardised."""
    cnn = keras.Sequential()
    for filters in (32, 16):
        cnn.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
        cnn.add(layers.MaxPooling2D())
    lstm, attention = layers.LSTM(150, return_sequences=True), layers.Dense(1)
    dense = [layers.Dense(64, "relu"), layers.Dropout(0.2), layers.Dense(64, "relu")]
    head = keras.Sequential([layers.Flatten(), *dense, layers.Dense(18)])

    def network(runs: keras.KerasTensor, every: int) -> keras.KerasTensor:
        hours = runs.shape[1]
        # One batch of all the hours is faster than TimeDistributed, which loops over them.
        x = ops.reshape(cnn(ops.reshape(runs, (-1, *runs.shape[2:]))), (-1, hours, 1008))
        windows = np.arange(0, hours - WINDOW + 1, every)[:, None] + np.arange(WINDOW)
        if hours > WINDOW:
            x = ops.reshape(ops.take(x, windows.ravel(), axis=1), (-1, WINDOW, 1008))
        x = lstm(x)
        x = head(x * ops.softmax(attention(x), axis=1) * WINDOW)
        return ops.reshape(x, (-1, len(windows), 18))

    return network


def convlstm(homes: np.ndarray) -> Network:
    recurrent, output = layers.ConvLSTM2D(16, 3, padding="same"), layers.Dense(1)
    cells = layers.Reshape((1, -1, 16))
    return lambda x, every: output(ops.take(cells(recurrent(x)), homes, axis=2))[..., 0]


def race(task: Race) -> Timing:
    """The grids are made beforehand, and held in memory. Only f1's validation reads runs."""
    runs, grids = task.batching, task.city.grids()

    def model(network: Network, hours: int, every: int) -> keras.Model:
        inputs = keras.Input((hours, *grids.shape[1:]))
        return keras.Model(inputs, network(inputs, every))

    def curve_of(seed: int) -> Curve:
        keras.utils.set_random_seed(seed)
        network = f1() if task.model == "f1" else convlstm(task.city.homes)
        learner = model(network, runs.lead + runs.length, runs.every)
        adam = keras.optimizers.Adam(
            runs.rate, global_clipnorm=CLIP, use_ema=True, ema_momentum=MEMORY
        )
        learner.compile(adam, "mse")
        checker = model(network, task.checked.shape[1], VALIDATE_EVERY)

        def step(rows: np.ndarray, targets: np.ndarray) -> None:
            learner.train_on_batch(grids[rows], targets)

        def forecast(rows: np.ndarray) -> np.ndarray:
            latest = learner.get_weights()
            adam.finalize_variable_values(learner.trainable_weights)
            forecasts = checker.predict_on_batch(grids[rows])
            learner.set_weights(latest)
            return forecasts

        return task.train(step, forecast, seed)

    return task.timing(curve_of)


def layer(batch: int, repeats: int, device: str) -> Timing:
    """One forward and backward pass over 24 hours, as a traced graph."""
    network = layers.ConvLSTM2D(16, 3, padding="same", return_sequences=True)
    x = tf.random.normal((batch, WINDOW, 30, 38, CHANNELS))
    direction = tf.random.normal(network(x).shape)

    @tf.function
    def gradients(x: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            states = network(x)
        return tape.gradient(states, network.trainable_weights, direction)

    return repeat(lambda: gradients(x)[0].numpy(), repeats), ""


def fnn_cv(days: Days, epochs: int, device: str) -> Timing:
    """Fold after fold, on integrals that are given. A whole epoch is one call to the graph."""
    keras.utils.set_random_seed(0)

    def fit_predict(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
        hidden = [layers.Dense(64, "relu"), layers.Dense(64, "relu")]
        network = keras.Sequential([*hidden, layers.Dense(1)])
        network.compile("adam", "mse", steps_per_execution=-(-len(x) // 32))
        network.fit(x, y, batch_size=32, epochs=epochs, verbose=0)
        return network(new).numpy()[:, 0]

    return days.cross_validate(fit_predict)
