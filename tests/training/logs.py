"""Logs and tables in the forms that other trainers write, with numbers that are easy to follow.

The forms are those of Ultralytics 8.4, timm 1.0, Lightning 2.6, Keras 3.16 and MMEngine 0.10, and
where a name says so, of an older release.
"""

import json

ULTRALYTICS_CSV = """\
epoch,time,train/box_loss,train/cls_loss,metrics/precision(B),metrics/recall(B),metrics/mAP50(B),\
metrics/mAP50-95(B),val/box_loss,val/cls_loss,lr/pg0
1,0.58,3,4,0.1,0.2,0.3,0.25,3.5,4.5,0.0004
2,1.62,2,3,0.2,0.3,0.6,0.5,2.5,3.5,0.0008
"""
# Older releases pad every cell.
ULTRALYTICS_PADDED_CSV = "".join(
    ",".join(f"{cell:>23}" for cell in line.split(",")) + "\n"
    for line in ULTRALYTICS_CSV.splitlines()
)


def own_bar(done, of):
    return f"{100 * done // of}% ━━━━━━────── {done}/{of} 2.7it/s 0.1s<0.4s"


def tqdm_bar(done, of):
    return f"{100 * done // of:3}%|█████     | {done}/{of} [00:01<00:01,  2.70it/s]"


def ultralytics_log(bar=own_bar, first=1, folder="runs/detect/train"):
    """Two epochs of two batches. Older releases draw tqdm's bar; YOLOv5 counts from 0."""
    scores = "Class     Images  Instances      Box(P          R      mAP50  mAP50-95)"
    validating = f"\r\x1b[K                 {scores}: {bar(1, 1)}\n"
    text = (
        "\x1b[34m\x1b[1mengine/trainer: \x1b[0magnostic_nms=False, amp=False, batch=2, box=7.5, "
        "cfg=None, cls=0.5, epochs=2, iou=0.7, lr0=0.01\n"
        f"\r\x1b[Ktrain: Scanning labels/train... 4 images, 0 corrupt: {bar(4, 4)}\n"
        "optimizer: AdamW(lr=0.001667, momentum=0.9) with parameter groups 81 weight(decay=0.0)\n"
        f"Logging results to \x1b[1m{folder}\x1b[0m\n"
    )
    for epoch, loss, score in ((first, 3, 0.25), (first + 1, 2, 0.5)):
        text += "\n      Epoch    GPU_mem   box_loss   cls_loss  Instances       Size\n"
        for done, more in ((1, 0.5), (2, 0)):
            cells = (f"{epoch}/{first + 1}", "1.25G", loss + more, loss + 1, 7, 640)
            text += "\r\x1b[K" + "".join(f"{cell:>11}" for cell in cells) + f": {bar(done, 2)}"
        text += f"\n{validating}{'all':>22}          4          9        0.1        0.2        0.3"
        text += f"{score:>11}\n"
    return (
        f"{text}\nValidating {folder}/weights/best.pt...\n{validating}"
        "                   all          4          9        0.9        0.9        0.9        0.9\n"
        "                   cat          2          2        0.8        0.8        0.8        0.8\n"
        "Speed: 0.1ms preprocess, 8.0ms inference, 0.0ms loss, 0.3ms postprocess per image\n"
    )


ULTRALYTICS_SEGMENT_LOG = f"""\
      Epoch    GPU_mem   box_loss   seg_loss  Instances       Size
        1/9         0G          3        nan          7        640: {own_bar(2, 2)}
      Class     Images  Instances      Box(P  R  mAP50  mAP50-95)     Mask(P  R  mAP50  mAP50-95):
        all          4          9        0.1  0.2  0.3  0.25  0.1  0.2  0.3  0.125
"""
ULTRALYTICS_CLASSIFY_LOG = f"""\
      Epoch    GPU_mem       loss  Instances       Size
        1/9         0G          3          7        224: {own_bar(2, 2)}
               classes   top1_acc   top5_acc: {own_bar(1, 1)}
                   all       0.25          1
"""

TIMM_CSV = """\
epoch,train_loss,eval_loss,eval_top1,eval_top5,lr\r
0,3.0,3.5,25.0,50.0,1e-05\r
1,2.0,2.5,50.0,75.0,0.01\r
"""
_TIMM_COSTS = "Time: 0.512s,  250.00/s  (0.512s,  250.00/s)  LR: 1.000e-02  Data: 0.020 (0.020)"
TIMM_LOG = f"""\
Model resnet18 created, param count:11689512
Scheduled epochs: 2 (epochs + cooldown_epochs). Warmup within epochs when warmup_prefix=False.
Train: 0 [   0/100 (  1%)]  Loss: 4.00 (4.00)  {_TIMM_COSTS}
Train: 0 [  50/100 ( 51%)]  Loss: 3.00 (3.50)  {_TIMM_COSTS}
Test: [   0/9]  Time: 0.4 (0.4)  Loss:   9.000 ( 9.000)  Acc@1:   1.000 (  1.000)  Acc@5: 2.0 (2.0)
Test: [   9/9]  Time: 0.1 (0.2)  Loss:   8.000 ( 3.500)  Acc@1:   3.000 ( 25.000)  Acc@5: 4.0 (50.0)
Test (EMA): [   9/9]  Time: 0.1 (0.2)  Loss:   8.000 ( 3.750)  Acc@1:   3.000 ( 20.000)
Current checkpoints:
 ('./output/train/resnet18/checkpoint-0.pth.tar', 25.0)

Train: 1 [   0/100 (  1%)]  Loss: 2.00 (2.00)  {_TIMM_COSTS}
*** Best metric: 25.0 (epoch 0)
"""

LIGHTNING_CSV = """\
epoch,step,train_loss,val_acc,val_loss\r
0,0,1.0,,\r
0,1,0.5,,\r
0,1,,0.25,1.0\r
1,2,0.375,,\r
1,3,0.25,,\r
1,3,,0.5,0.75\r
"""
_LIGHTNING_DRAWN = [  # the bar moves on before its values do
    (0, 0, ""),
    (0, 1, ""),
    (0, 1, "train_loss=1.000"),
    (0, 2, "train_loss=1.000"),
    (0, 2, "train_loss=0.500"),
    (0, 2, "train_loss=0.500, val_loss=1.000"),
    (1, 0, "train_loss=0.500, val_loss=1.000"),
    (1, 1, "train_loss=0.375, val_loss=1.000"),
    (1, 2, "train_loss=0.250, val_loss=1.000"),
    (1, 2, "train_loss=0.250, val_loss=0.750"),
]
LIGHTNING_TQDM_LOG = "".join(
    f"\rEpoch {epoch}: {tqdm_bar(done, 2)[:-1]}{told and f', v_num=0, {told}'}]"
    + f"\n\rValidation DataLoader 0: {tqdm_bar(1, 5)}\x1b[A" * (done == 2)
    for epoch, done, told in _LIGHTNING_DRAWN
)


def _rich(epoch, done, told):
    """In a narrow terminal each word has a line."""
    words = f"\n{' ' * 61}".join(told.replace("=", ": ").replace(",", "").split())
    bar = f"Epoch {epoch}/1  ━━━━━━━╺━━━━━━ {done}/2 0:00:00 • -:--:-- 8.08it/s"
    return f"\r\x1b[2K\x1b[1A\x1b[2K{bar} v_num: 0.000 {words}"


LIGHTNING_RICH_LOG = "".join(_rich(*drawn) for drawn in _LIGHTNING_DRAWN) + "\n"
LIGHTNING_RICH_FILE = _rich(*_LIGHTNING_DRAWN[-1]) + "\n"  # all that it writes if not to a terminal

KERAS_CSV = "epoch,accuracy,loss,val_accuracy,val_loss\r\n0,0.5,3.0,NA,NA\r\n1,0.75,2.0,0.5,2.5\r\n"


def keras_log(bar, redrawn=True):
    """Two epochs of 40 batches, then `evaluate` and `predict`."""
    text = ""
    for epoch, loss in ((1, 3), (2, 2)):
        text += f"Epoch {epoch}/2\n"
        for done, more in ((1, 0.5), (40, 0)) * redrawn:
            text += f"\b\b\b\r{done:2}/40 {bar} - loss: {loss + more:.4f}"
        text += f"\nEpoch {epoch}: val_loss improved from 9.00000 to {loss}.50000, saving model\n"
        text += f"\r40/40 {bar} - loss: {loss:.4f} - val_loss: {loss + 0.5:.4f}\n"
    text += f"\r 1/40 {bar} - loss: 9.0000" * redrawn + f"\r40/40 {bar} - loss: 2.2500\n"
    return f"{text}\r1/1 {bar}\n"


KERAS_BAR = "\x1b[32m━━━━━━━━━━\x1b[0m\x1b[37m━━━━━━━━━━\x1b[0m \x1b[1m1:05\x1b[0m 67ms/step"
KERAS_2_BAR = "[=====>........................] - ETA: 5s"
KERAS_LINE = "- 3s - 67ms/step"  # verbose=2


def mmengine_log(by_epoch):
    """Two epochs of 100 iterations."""
    lines = ["    numpy_random_seed: 2105023478", "loss_bbox=dict(loss_weight=1.0, type='L1Loss'),"]
    for epoch, loss, score in ((1, 3, 0.25), (2, 2, 0.5)):
        train = f"Epoch(train)  [{epoch}][100/100]"
        train = train if by_epoch else f"Iter(train) [{epoch * 100}/200]"
        val = f"Epoch(val)  [{epoch}]" if by_epoch else "Iter(val) "
        told = (
            f"{train}  lr: 1.0000e-02  eta: 0:01:05  time: 0.2  data_time: 0.1  loss: {loss:.4f}",
            f"{val}[ 5/10]    eta: 0:00:00  time: 0.0003  data_time: 0.0001  memory: 512",
            " Average Precision  (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 0.999",
            "bbox_mAP_copypaste: 0.250 0.500 0.250 0.100 0.200 0.300",
            f"{val}[10/10]    coco/bbox_mAP: {score:.4f}  loss: {loss}.5000  data_time: 0.1",
        )
        lines += [f"12/30 02:38:50 - mmengine - \x1b[4m\x1b[97mINFO\x1b[0m - {one}" for one in told]
    return "\n".join(lines) + "\n"


def mmengine_scalars(by_epoch):
    records, costs = [], {"data_time": 0.1, "time": 0.2}
    for epoch, loss, score in ((1, 3, 0.25), (2, 2, 0.5)):
        place = {"epoch": epoch} if by_epoch else {}
        step = epoch * 100
        records.append({"lr": 0.01, "loss": loss, **costs, **place, "iter": step, "step": step})
        scores = {"coco/bbox_mAP": score, "loss": loss + 0.5}
        records.append({**scores, **costs, "step": epoch if by_epoch else step})
    return "".join(json.dumps(record) + "\n" for record in records)
