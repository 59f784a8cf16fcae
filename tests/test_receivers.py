import base64
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from fakes import fence_camera, in_background, visiting, with_outputs
from servers import free_port, mosquitto, program, publish, started, subscribed, until, web_receiver

from foveate import Budget, FoveateError
from foveate.edge.history.store import History
from foveate.edge.outputs.notify import Interest

KILLED = """
import sys, time
from pathlib import Path
from fakes import visiting
loop = visiting("wren", laps=20, state=Path(sys.argv[1]), mqtt=sys.argv[2], webhook=sys.argv[3])
print(*(event.id for event in loop.events()), flush=True)
time.sleep(600)
"""


def payloads(messages, level):
    return [json.loads(payload) for topic, payload in list(messages) if f"/{level}/" in topic]


def waiting(folder):
    with closing(sqlite3.connect(folder / "history.sqlite")) as database:
        return database.execute("SELECT count(*) FROM outbox").fetchone()[0]


def test_visits_outlast_an_outage_and_a_kill_and_are_sent_once(tmp_path, request):
    broker, hook = free_port(), free_port()
    receivers = {"mqtt": f"127.0.0.1:{broker}/a", "webhook": f"http://127.0.0.1:{hook}/"}
    command = sys.executable, "-c", KILLED, tmp_path, *receivers.values()
    with started(*command, stdout=subprocess.PIPE, text=True, cwd=request.path.parent) as killed:
        ids = killed.stdout.readline().split()
        until(lambda: waiting(tmp_path) == 40)
    with mosquitto(tmp_path, broker), subscribed(broker) as messages, web_receiver(hook) as web:
        for _ in range(2):
            with visiting("wren", state=tmp_path, **receivers):
                until(lambda: not waiting(tmp_path))
        until(lambda: len(payloads(messages, "visit")) >= 20)
    for received in (payloads(messages, "visit"), web.received):
        assert [visit["id"] for visit in received] == ids and len(set(ids)) == 20
    assert not payloads(messages, "arrival")


def test_a_broker_that_comes_late_gets_what_waited_and_a_kill_means_offline(
    tmp_path, bundle, photos
):
    port = free_port()
    with visiting("wren", laps=3, state=tmp_path, mqtt=f"127.0.0.1:{port}/a") as loop:
        list(loop)
        until(lambda: waiting(tmp_path) == 3)
        with mosquitto(tmp_path, port), subscribed(port) as messages:
            until(lambda: not waiting(tmp_path))
            command = sys.executable, "-m", "foveate", "run", bundle, photos, "--loop"
            with started(*command, f"--mqtt=mqtt://127.0.0.1:{port}/b"):
                until(lambda: ("b/availability", b"online") in messages)
            until(lambda: ("b/availability", b"offline") in messages)


def test_a_history_that_cannot_be_written_stops_no_message(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(History, "add", full)
    with web_receiver() as web, visiting("wren", webhook=f"http://{web.address}") as loop:
        (event,) = loop.events()
        assert until(lambda: web.received)[0]["id"] == event.id


def test_arrivals_stay_apart_from_visits(tmp_path):
    port, files = free_port(), {name: tmp_path / name for name in ("events", "arrivals")}
    with mosquitto(tmp_path, port), subscribed(port) as messages, web_receiver() as web:
        receivers = {"mqtt": f"127.0.0.1:{port}/a", "arrival_webhook": f"http://{web.address}"}
        with visiting("wren", **files, **receivers) as loop:
            (visit,) = loop.events()
        until(lambda: payloads(messages, "visit") and payloads(messages, "arrival"))
    (arrival,) = payloads(messages, "arrival")
    assert [arrival] == web.received == [json.loads(files["arrivals"].read_text())]
    assert arrival["id"] == visit.id == json.loads(files["events"].read_text())["id"]


def test_cameras_and_processes_have_topics_of_their_own(tmp_path, warnings):
    def availability():
        return {t: payload for t, payload in list(messages) if t.endswith("/availability")}

    port = free_port()
    address, both = f"127.0.0.1:{port}/a", [fence_camera("wren", name=n) for n in ("x/+", "yard")]
    by_name = address.replace("127.0.0.1", "localhost")
    with (
        mosquitto(tmp_path, port),
        subscribed(port) as messages,
        with_outputs(both, mqtt=address) as first,
    ):
        for name in (None, "pond", "yard"):
            with visiting("wren", name=name, mqtt=by_name) as loop:
                list(loop)
        list(first)
        until(lambda: len(payloads(messages, "visit")) == 5)
        until(lambda: list(availability().values()).count(b"offline") == 3)
        assert availability()["a/availability"] == b"online"
    roots = sorted(topic.partition("/visit/")[0] for topic, _ in messages if "/visit/" in topic)
    assert roots[0].startswith("a/camera-") and f"uses {roots[0]}" in warnings.text
    assert roots[1:] == ["a/pond", "a/x%2F%2B", "a/yard", "a/yard-2"]


@pytest.mark.parametrize("is_allowed", [False, True])
def test_the_broker_sets_the_budget_only_if_it_may(tmp_path, is_allowed, warnings):
    port, command = free_port(), "a/budget/power/set"
    with mosquitto(tmp_path, port), subscribed(port) as messages:
        publish(port, command, "1", "--retain")
        outputs = {"mqtt": f"127.0.0.1:{port}/a", "mqtt_commands": is_allowed}
        with in_background(visiting("wren", live=True, home_assistant=True, **outputs)) as loop:
            until(lambda: ("a/availability", b"online") in messages)
            for text in ("lots", "70.5"):
                publish(port, command, text)
            until(lambda: ("a/occupancy", b"ON") in messages)
            assert loop.budget == Budget(70.5 if is_allowed else None)
            assert ("Cannot read 'lots'" in warnings.text) == is_allowed
            assert any("/number/" in topic for topic, _ in messages) == is_allowed
            publish(port, command, "none")
            until(lambda: loop.budget == Budget())
    assert not any(b'"power_budget_w":1.0' in payload for _, payload in messages)


def test_mqtt_over_tls_trusts_only_the_right_certificate(tmp_path, warnings):
    def certificate(name, address):
        files = "-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.crt"
        command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
        names = "-addext", f"subjectAltName=IP:{address}"
        subprocess.run([program("openssl"), *command.split(), *files, *names], check=True)
        return f"certfile {tmp_path}/{name}.crt\nkeyfile {tmp_path}/{name}.key\n"

    plain, right, wrong = free_port(), free_port(), free_port()
    listeners = f"listener {right} 127.0.0.1\n{certificate('right', '127.0.0.1')}"
    listeners += f"listener {wrong} 127.0.0.1\n{certificate('wrong', '127.0.0.9')}"
    with mosquitto(tmp_path, plain, listeners), subscribed(plain) as messages:
        for port, authority, words in ((right, None, "self"), (wrong, "wrong.crt", "mismatch")):
            trusted = authority and tmp_path / authority
            with visiting("wren", mqtt=f"mqtts://127.0.0.1:{port}/a", mqtt_ca=trusted):
                until(lambda words=words: words in warnings.text and "not trusted" in warnings.text)
        assert not messages
        with visiting(
            "wren", mqtt=f"mqtts://127.0.0.1:{right}/a", mqtt_ca=tmp_path / "right.crt"
        ) as loop:
            list(loop)
        assert until(lambda: payloads(messages, "visit"))[0]["label"] == "wren"
    with pytest.raises(FoveateError, match="with mqtts://"):
        visiting("wren", mqtt=f"127.0.0.1:{plain}", mqtt_ca=tmp_path / "right.crt")


def test_a_notification_has_the_picture_and_keeps_to_its_labels_and_cooldown():
    cameras = [fence_camera(label, name=label[-4:], laps=3) for label in ("<b>wren", "crow")]
    with web_receiver() as web:
        web.status = 503
        chosen = {"notify": f"json://{web.address}/", "notify_labels": ["<B>Wren"]}
        with with_outputs(cameras, **chosen) as loop:
            assert len(list(loop.events())) == 6
            until(lambda: web.refused)
            web.status = 200
            until(lambda: web.received)
    (sent,) = web.received
    assert sent["title"] == "<b>wren at wren"
    assert base64.b64decode(sent["attachments"][0]["base64"])[:2] == b"\xff\xd8"


def test_a_group_stands_for_its_members_and_a_cooldown_ends():
    camera = fence_camera("wren")
    camera.recognizer = replace(camera.recognizer, groups={"bird": [1]})
    interest = Interest(camera, ["Bird"], 60)
    arrivals = ("wren", 0), ("wren", 59), ("bird", 59), ("none", 59), ("wren", 60)
    assert [interest.takes(*arrival) for arrival in arrivals] == [True, False, True, False, True]


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ({"notify": "nowhere://s3cret-token"}, "cannot read a --notify address"),
        ({"notify": "json://127.0.0.1", "notify_labels": "wern"}, "no label 'wern'"),
        ({"home_assistant": True}, "needs a broker"),
    ],
)
def test_a_receiver_that_cannot_work_is_refused_at_the_start(outputs, words):
    with pytest.raises(FoveateError, match=words) as refusal:
        visiting("wren", **outputs)
    assert "s3cret" not in str(refusal.value)
