"""Plugin packages for tests, laid out as an installer leaves them."""


def write_plugin(site, package, code, **groups):
    """Each keyword is a group, such as `rules`, with the names of its objects in `code`. Returns `site`."""
    module = package.replace("-", "_")
    metadata = site / f"{module}-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    with open(metadata / "entry_points.txt", "w") as file:
        for group, names in groups.items():
            file.write(f"[vllint.{group}]\n" + "".join(f"{name} = {module}:{name}\n" for name in names.split()))
    (site / f"{module}.py").write_text(code)
    return site
