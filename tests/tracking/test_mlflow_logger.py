from amsf_ray.tracking.mlflow_logger import MAX_SERIES_POINTS, open_logger, summarize_error


def test_start_run_is_independent_of_the_callers_active_run():
    import mlflow

    with mlflow.start_run() as caller_run, open_logger("independent") as logger:
        with logger.start_run("amsf", settings={"../a:b": 1}, tags={"tag": "value"}) as run_id:
            assert mlflow.active_run().info.run_id == caller_run.info.run_id
        assert logger.client.get_run(caller_run.info.run_id).info.status == "RUNNING"
        run = logger.client.get_run(run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params == {"_/a_b": "1"}
    assert run.data.tags == {"tag": "value", "mlflow.runName": "amsf"}
    assert {"mlflow.user", "mlflow.source.name"} <= caller_run.data.tags.keys()


def test_log_metric_series_subsamples_long_series_and_aligns_short_ones():
    with open_logger("series") as logger, logger.start_run("a", settings={}, tags={}) as run_id:
        step_count = MAX_SERIES_POINTS + 2
        logger.log_metric_series(run_id, {"long": range(step_count), "short": [5, 7], "empty": []})

        def read_points(name):
            history = logger.client.get_metric_history(run_id, name)
            return sorted((point.step, point.value) for point in history)

        assert read_points("long") == [(step, step) for step in range(0, step_count, 2)]
        assert read_points("short") == [(0, 5), (step_count // 2, 7)]


def test_summarize_error_removes_credentials_and_later_lines():
    error = OSError("Cannot reach https://user:secret@example.org/api\nTraceback")
    assert summarize_error(error) == "Cannot reach https://example.org/api"
