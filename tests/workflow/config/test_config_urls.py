import pytest

from feedbench.errors import UserError
from feedbench.workflow.config import load_config
from feedbench.workflow.config_input import checked_arguments


def test_urls_stay_text_and_options_get_their_types():
    options = {"anon": "false", "config_kwargs": {"read_timeout": "30"}}
    config = load_config({"images": "S3://pets/train/", "export": {"dir": "gs://out"}, "storage_options": options})
    assert config.model_dump(mode="json", exclude_defaults=True) == {
        "images": "s3://pets/train",
        "export": {"dir": "gs://out"},
        "storage_options": {"anon": False, "config_kwargs": {"read_timeout": 30}},
    }
    assert config.run_name == "pets-train"


@pytest.mark.parametrize(
    ("given", "entry"),
    [
        ({"images": "s3://me:hunter2@pets/a"}, "images=s3://me:hunter2@pets/a"),
        ({"images": "https://pets/a.tar?Signature=hunter2"}, "images=https://pets/a.tar?Signature=hunter2"),
        ({"export": {"dir": "s3://me:hunter2@out"}}, "export.dir=s3://me:hunter2@out"),
        ({"storage_options": {"secret": "hunter2"}}, "storage_options.secret=hunter2"),
        ({"storage_options": {"secret:hunter2": ""}}, "storage_options={secret: hunter2"),
        ({"storage_options": "key=hunter2"}, "storage_options={key:hunter2}"),
        ({"storage_options": {"client_kwargs": {"aws_access_key_id": "hunter2"}}}, "storage_options={token: hunter2}"),
        ({"storage_options": {"endpoint_url": "http://me:hunter2@host"}}, "export={dir: 's3://me:hunter2@out'}"),
    ],
)
def test_a_secret_is_refused_and_not_repeated(given, entry):
    for attempt in (lambda: load_config(given), lambda: checked_arguments(["--config", entry])):
        with pytest.raises(UserError) as caught:
            attempt()
        assert "hunter2" not in str(caught.value)
