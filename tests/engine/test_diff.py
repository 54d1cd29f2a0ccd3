"""What changed between two images, and where an image's bytes are."""

from support import binaries
from support.cli import NO_ENGINE, imgbuild
from support.containers import derive


def test_two_nights(client, publisher, registry):
    publisher.rows({"packages": ["six==1.16.0", "idna"]}).run("build")
    old = publisher.run("publish").cell
    binaries.torch_wheel(publisher.folder, sass=(50, 80, 90))
    (publisher.folder / "images/torch-2.6.0/lock.json").unlink()
    publisher.rows({"packages": ["six==1.17.0"]}).run("build")
    text = imgbuild("matrix", "publish", cwd=publisher.folder, env=publisher.env).out
    assert "six: 1.16.0 -> 1.17.0" in text and "oldest driver" not in text
    names = [old["image"]["tags"][0], f"{publisher.repository}:torch-2.6.0"]
    before, after = (registry.manifest(name.rpartition(":")[2]).json()["layers"] for name in names)

    asked = len(registry.log())
    found = imgbuild("diff", *names, "--json", env=NO_ENGINE).json
    assert not [each for each in (*before, *after) if each["digest"] in registry.log()[asked:]]
    moved = {each["name"]: (bool(each["from"]), each["to"]) for each in found["packages"]}
    assert moved == {"idna": (True, None), "six": (True, "1.17.0")}
    verdicts = {each["name"]: each["to"]["verdict"] for each in found["archs"]}
    assert (verdicts["sm_90"], verdicts["sm_61"]) == ("native", "unsupported")
    assert found["pull_bytes"] == sum(each["size"] for each in after if each not in before) > 0
    publisher.run("report")
    summary = (publisher.folder / ".imgbuild/report/summary.md").read_text()
    assert "six: 1.16.0 -&gt; 1.17.0" in summary and "Largest: " in summary

    edited = derive(client, names[1], "RUN pip uninstall -y six")
    local = imgbuild("diff", names[1], edited.id, "--json").json
    assert [(each["name"], each["to"]) for each in local["packages"]] == [("six", None)]
    assert not local["is_packed"] and local["archs"] == []


def test_sizes_by_package_add_up_to_the_image(client, tiny_tag):
    sizes = {
        each["name"]: each["bytes"] for each in imgbuild("audit", tiny_tag, "--json").json["sizes"]
    }
    assert list(sizes.values()) == sorted(sizes.values(), reverse=True)

    def measured(folders):
        script = f"find {folders} -xdev -type f -printf '%i %s\\n' | sort -u | awk '{{n += $2}} END {{print n}}'"
        return int(imgbuild("run", tiny_tag, "sh", "-c", script).out)

    assert (
        abs(sizes["numpy"] / measured("/opt/conda/lib/python3.11/site-packages/numpy*") - 1) < 0.01
    )
    assert abs(sum(sizes.values()) / measured("/") - 1) < 0.01
