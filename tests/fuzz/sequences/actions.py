"""What a step can do. Each action runs unchanged on the device and on the CPU."""

import torch
import torch.nn.functional as F

SIZE, ROWS, WIDTH = 8, 4096, 16  # the table is just large enough to have its gradient as rows
ON_EACH_RANK, COLLECTIVE, ON_TWO_DEVICES, SHARDED = [], [], [], []


def action(kind, weight=1):
    def register(function):
        kind.extend([function] * weight)
        return function

    return register


def start(world):
    generator = torch.Generator().manual_seed(world.rank)
    for name in ("ids", "counts", "picked"):
        world[name] = world.put(torch.arange(SIZE))
    world["times"] = world.put(torch.rand(SIZE, dtype=torch.float64, generator=generator) + 1)
    world["scores"] = world.put(torch.arange(SIZE) / 4)
    table = torch.randint(-8, 8, (ROWS, WIDTH), generator=generator) / 8
    world["table"] = world.put(table).requires_grad_()
    world["master"] = world.put(table.double())
    world["sparse"] = world.put(table[:32, :2]).requires_grad_()
    world.adam = torch.optim.SparseAdam([world["sparse"]], lr=0.125)


def random_ids(rng):
    bits = rng.choice([3, 19, 25, 31, 32, 41, 62])
    return torch.tensor([rng.randrange(-(2**bits) // 8, 2**bits) for _ in range(SIZE)])


@action(ON_EACH_RANK, 2)
def upload_ids(world, rng):
    world["ids"] = world.put(random_ids(rng))


@action(ON_EACH_RANK)
def fill_ids(world, rng):
    """torch_xla writes 0 and 1 into the program, and passes other numbers as arguments."""
    value = rng.choice([0, 1, 300, 1_700_000_000_123])
    world["ids"] = torch.full((SIZE,), value, device=world.device)


@action(ON_EACH_RANK)
def grow_ids(world, rng):
    world["ids"] = world["ids"] * rng.choice([1021, 2**31 + 11]) + 7


@action(ON_EACH_RANK)
def shrink_ids(world, rng):
    world["ids"] = world["ids"] >> rng.choice([9, 33])


@action(ON_EACH_RANK)
def count_in_place(world, rng):
    """The buffer is donated, although another tensor has its old value."""
    world["before"] = world["counts"].clone()
    world["counts"] += world["ids"]


@action(ON_EACH_RANK)
def advance_times(world, rng):
    world["times"].mul_(0.75).add_(world["ids"] & 2**41 - 1)


@action(ON_EACH_RANK)
def update_through_a_mask(world, rng):
    scores, mask = world["scores"], world["ids"] & 1 == 0
    if rng.random() < 0.5:
        world["counts"][mask] = world["ids"].max()
    else:
        scores[torch.arange(SIZE).to(world.device) > 3] += scores.mul_(0.5).max()


def _rows(world):
    return world["ids"] & ROWS - 1


@action(ON_EACH_RANK, 3)
def backward(world, rng):
    (F.embedding(_rows(world), world["table"]) * 0.25).sum().backward()


@action(ON_EACH_RANK, 2)
@torch.no_grad()
def descend(world, rng):
    if (table := world["table"]).grad is not None:
        table -= table.grad
        table.grad = table.grad if rng.random() < 0.3 else None


@action(ON_EACH_RANK, 2)
def widen_the_gradient(world, rng):
    if "wide" in world:
        world["master"] -= world.pop("wide")
    else:
        backward(world, rng)
        world["wide"] = world["table"].grad.double()


@action(ON_EACH_RANK)
@torch.no_grad()
def sum_the_table(world, rng):
    """Long sums that do not need each other, one of them perhaps of a gradient in rows."""
    table = world["table"]
    other = table.flip(0) * 3 if table.grad is None else table.grad
    world["columns"], world["others"] = table.sum(0), other.sum(0)
    world["peaks"] = table.view(-1, rng.choice([64, 2048])).amax(1)


@action(ON_EACH_RANK)
def sparse_adam(world, rng):
    def loss(shift):
        return F.embedding(world["ids"] + shift & 31, world["sparse"], sparse=True).sum()

    world.adam.zero_grad()
    (loss(0) * rng.choice([0.0, 2.0])).backward()
    if rng.random() < 0.5:
        world["sparse"].grad += torch.autograd.grad(loss(5), world["sparse"])[0]
    world.adam.step()


@action(ON_EACH_RANK)
def pick(world, rng):
    places = [rng.randrange(SIZE) for _ in range(SIZE)]
    is_bad = rng.random() < 0.6
    if is_bad and world.is_xla:
        places[3] = rng.choice([SIZE, 2**32 + 1])
    world["picked"] = world["counts"].index_select(0, world.put(torch.tensor(places)))
    world.expect_failure("picked", is_bad)


@action(ON_EACH_RANK)
def backward_with_a_bad_id(world, rng):
    """It counts as absent."""
    ids = torch.tensor([rng.randrange(ROWS) for _ in range(SIZE - 1)] + [ROWS] * world.is_xla)
    F.embedding(world.put(ids), world["table"]).sum().backward()
    world.expect_failure()


@action(ON_EACH_RANK)
def save_and_load(world, rng):
    names = ["ids", "counts", "times"]
    torch.save({name: world[name] for name in names}, world.file)
    if world.is_xla and "picked" in world.spoiled:
        holder = torch.zeros(1)
        holder.picked = world["picked"]
        world.must_fail(lambda: torch.save(holder, world.file))
    loaded = torch.load(world.file, map_location="cpu")
    world.update({name: world.put(loaded[name]) for name in names})


@action(ON_TWO_DEVICES, 4)
def visit_the_other_device(world, rng):
    name = rng.choice(["ids", "counts", "times", "picked", "gradient"])
    if name == "gradient" and world["table"].grad is not None:
        world["copy"] = world.round_trip(world["table"].grad)
    elif name in world and name not in world.spoiled:
        world[name] = world.round_trip(world[name])


@action(SHARDED, 3)
def shard(world, rng):
    world["ids"] = world.sharded(world.put(random_ids(rng)))
    if rng.random() < 0.5:
        world["times"] = world.sharded(world.put(torch.arange(SIZE).double() + 2**40))


@action(COLLECTIVE, 3)
def all_reduce(world, rng):
    name = rng.choice(["ids", "ids", "counts", "times"])
    world[name] = world.all_reduce(rng.choice(["sum", "max", "min"]), world[name])


@action(COLLECTIVE)
def broadcast(world, rng):
    world["ids"] = world.broadcast(world["ids"], rng.randrange(2))


@action(COLLECTIVE)
def all_gather(world, rng):
    world["ids"] = world.all_gather(world["ids"])[::2] + 1


@action(COLLECTIVE)
def average_gradients(world, rng):
    backward(world, rng)
    world["table"].grad = world.all_reduce("sum", world["table"].grad) * 0.5
