"""Run by a Python that has Home Assistant: `python real_homeassistant.py FOLDER PORT`.

The `hass` command always loads discovery and analytics. This starts the same core with only the
integrations that the channel talks to, and refuses any socket that is not on loopback. It prints
JSON lines: the users and their tokens, and then each notification.
"""

import asyncio
import json
import sys


def only_loopback(event, args):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        host = args[1][0] if isinstance(args[1], tuple) else "127.0.0.1"
    else:
        host = args[0] if event == "socket.getaddrinfo" else "127.0.0.1"
    if host != "127.0.0.1":
        raise PermissionError(f"{event} for {host!r} is not on loopback")


async def main(folder, port):
    from homeassistant import auth, bootstrap, config_entries, core, loader, setup
    from homeassistant.components import persistent_notification
    from homeassistant.components.network import util

    util.async_get_source_ip = lambda target: "127.0.0.1"  # It would look for a route outward.
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip, hass.config.media_dirs = True, {"local": f"{folder}/media"}
    loader.async_setup(hass)
    config = {"http": {"server_host": ["127.0.0.1"], "server_port": port}}
    hass.config_entries = config_entries.ConfigEntries(hass, config)
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    for name in ("http", "auth", "api", "websocket_api", "notify", "media_source"):
        assert await setup.async_setup_component(hass, name, config), name

    users = {}
    for name in ("ann", "bob", "stranger"):
        user = await hass.auth.async_create_user(name, group_ids=["system-admin"])
        refresh = await hass.auth.async_create_refresh_token(
            user, client_name=name, token_type="long_lived_access_token"
        )
        users[name] = {"id": user.id, "token": hass.auth.async_create_access_token(refresh)}

    def report(data):
        print(json.dumps(data), flush=True)

    @core.callback
    def on_notification(_, notifications):
        for each in notifications.values():
            report({"to": "sidebar", "message": each["message"]})

    persistent_notification.async_register_callback(hass, on_notification)
    # A real phone is reached through the internet, so a service of its name stands in.
    hass.services.async_register(
        "notify", "mobile_app_ann", lambda c: report({"to": "ann", **c.data})
    )
    await hass.async_start()
    await hass.async_block_till_done()
    report(users)
    await asyncio.Future()


if __name__ == "__main__":
    sys.addaudithook(only_loopback)
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
