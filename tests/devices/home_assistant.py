"""A real Home Assistant core, run by its own Python: home_assistant.py FOLDER BROKER_PORT

Each line on stdin is a service call as JSON, or null. Each is answered with every entity's state.
It is set up and never started, so it opens no port, and talks to nothing but the broker.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.auth import auth_manager_from_config
from homeassistant.components import image
from homeassistant.setup import async_setup_component


async def described(hass, state):
    found = {"state": state.state, **state.attributes}
    if state.domain == "image" and state.state not in ("unknown", "unavailable"):
        found["content"] = (await image.async_get_image(hass, state.entity_id)).content[:2].hex()
    return found


async def main(folder, port):
    Path(folder, "configuration.yaml").touch()
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth_manager_from_config(hass, [], [])
    assert await async_setup_component(hass, "http", {"http": {"server_host": "127.0.0.1"}})
    flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
    plain = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
    broker = {"broker": "127.0.0.1", "port": int(port), "other_settings": plain}
    flow = await hass.config_entries.flow.async_configure(flow["flow_id"], broker)
    assert flow["type"] == "create_entry", flow
    while line := await hass.async_add_executor_job(sys.stdin.readline):
        if call := json.loads(line):
            await hass.services.async_call(*call, blocking=True)
        states = {one.entity_id: await described(hass, one) for one in hass.states.async_all()}
        print(json.dumps(states, default=str), flush=True)
    os._exit(0)


asyncio.run(main(*sys.argv[1:]))
