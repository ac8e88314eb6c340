"""Label files, and what they say of a frame."""

DOG = [("dog", [50, 25, 150, 75])]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def objects(truth, picture):
    image = truth.find(picture)
    if image is None:
        return None
    names = [truth.categories[a.category_id] for a in image.annotations]
    return list(zip(names, truth.boxes(image, picture).round(3).tolist(), strict=True))
