"""Which versions of Debian's packages a build would install today."""

import re

from imgbuild.engine.containers import Containers
from imgbuild.model import Component
from imgbuild.pipeline.inputs import Recipe
from imgbuild.render import host
from imgbuild.render.plan import VENDOR

_SIMULATE = r"""set -e
source <(printf %s "$0") /tmp/settings /etc/ssl/certs/ca-certificates.crt
apt-get -qq -o Acquire::https::CaInfo="$SSL_CERT_FILE" -o APT::Update::Error-Mode=any update
dpkg-query --show --showformat '${db:Status-Abbrev}${Package} (${Version}\n' |
    sed -n 's/^.i./Inst /p'
apt-get --simulate --no-install-recommends install "$@"
"""


def on_offer(containers: Containers, recipe: Recipe, network: str | None) -> list[Component]:
    """Nothing, if apt cannot say. The build then finds out why."""
    script = (VENDOR / "settings.sh").read_text(encoding="utf-8")
    done = containers.run(
        recipe.base.id,
        ["bash", "-c", _SIMULATE, script, *recipe.cell.apt],
        env={host.SETTINGS_ARGUMENT: host.packed_settings(indexes=False)},
        user="0",
        network=network,
    )
    listed = re.findall(r"^Inst ([^\s:]+)\S* (?:\[\S+\] )?\((\S+)", done.out, re.M)
    versions = dict(listed) if done.status == 0 else {}
    return [Component(kind="deb", name=name, version=v) for name, v in sorted(versions.items())]
