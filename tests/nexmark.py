"""The NEXMark auction benchmark: a seeded generator, and each query as a pipeline and as SQL.

There is one person and three auctions to 46 bids, and a few auctions and bidders are hot.
"""

import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from npipeline import Count, Fold, Max, Mean, PipelineBuilder, Session, Sliding, Tumbling

START = datetime(2024, 1, 1, tzinfo=UTC)
EURO = 0.908
STATES = ["AZ", "CA", "ID", "OR", "WA", "WY"]
LOCAL = {"CA", "ID", "OR"}
PERIOD, SLIDE = timedelta(seconds=10), timedelta(seconds=2)


@dataclass(slots=True)
class Person:
    id: int
    name: str
    state: str
    time: datetime


@dataclass(slots=True)
class Auction:
    id: int
    seller: int
    category: int
    time: datetime
    expires: datetime


@dataclass(slots=True)
class Bid:
    auction: int
    bidder: int
    price: int
    time: datetime


class Events:
    def __init__(self, count, seed=1, a_second=1000):
        draw = random.Random(seed)
        self.people, self.auctions, self.bids = [], [], []

        def recent(entities, hot_share, most):
            if draw.random() < hot_share:
                return (len(entities) - 1) // 10 * 10
            return draw.randrange(max(len(entities) - most, 0), len(entities))

        for number in range(count):
            time = START + timedelta(seconds=number / a_second)
            if number % 50 == 0:
                id_ = len(self.people)
                self.people.append(Person(id_, f"person {id_}", draw.choice(STATES), time))
            elif number % 50 < 4:
                seller, category = recent(self.people, 0.25, 1000), draw.randrange(10, 15)
                expires = time + timedelta(seconds=draw.uniform(0, 2000) / a_second)
                self.auctions.append(Auction(len(self.auctions), seller, category, time, expires))
            else:
                auction, bidder = recent(self.auctions, 0.5, 100), recent(self.people, 0.25, 1000)
                self.bids.append(Bid(auction, bidder, int(10 ** draw.uniform(1, 4)) // 50, time))


def in_euros(bid):
    return bid.auction, bid.bidder, bid.price * EURO


def is_selected(bid):
    return bid.auction % 123 == 0


def auction_and_price(bid):
    return bid.auction, bid.price


def is_local(person):
    return person.state in LOCAL


def is_in_category(auction):
    return auction.category == 10


def is_in_time(pair):
    return pair[0].time <= pair[1].time <= pair[0].expires


def keep_best(score):
    def step(best, item):
        if not best or score(item) > score(best[0]):
            return [item]
        if score(item) == score(best[0]):
            best.append(item)
        return best

    return step


keep_highest_bids = keep_best(lambda bid: bid.price)


def source(items):
    return PipelineBuilder().add_source(items)


def currency_conversion(events):
    return source(events.bids).map(in_euros)


def selection(events):
    return source(events.bids).filter(is_selected).map(auction_and_price)


def local_items(events):
    auctions = source(events.auctions).filter(is_in_category)
    people = auctions.builder.add_source(events.people).filter(is_local)
    return auctions.join(people, "seller", "id").map(lambda pair: (pair[1].name, pair[0].id))


def average_price(events):
    auctions = source(events.auctions)
    bids = auctions.join(auctions.builder.add_source(events.bids), "id", "auction")
    winning = bids.filter(is_in_time).aggregate(
        Max(lambda pair: pair[1].price), key=lambda pair: (pair[0].id, pair[0].category)
    )
    means = winning.aggregate(Mean("value"), key=lambda group: group.key[1])
    return means.map(lambda group: (group.key, group.value))


def hot_items(events):
    bids, hottest = source(events.bids), Fold(list, keep_best(lambda group: group.value))
    counts = bids.aggregate(Count(), "auction", window=Sliding(PERIOD, SLIDE), time="time")
    best = counts.aggregate(hottest, window=Tumbling(SLIDE), time="start")
    return best.flat_map(lambda group: [(each.start, each.key, each.value) for each in group.value])


def highest_bid(events):
    highest = Fold(list, keep_highest_bids)
    best = source(events.bids).aggregate(highest, window=Tumbling(PERIOD), time="time")
    return best.flat_map(lambda group: [(bid.time, bid.price) for bid in group.value])


def new_users(events):
    people, window = source(events.people), Tumbling(PERIOD)
    auctions = people.builder.add_source(events.auctions)
    sellers = auctions.aggregate(Count(), "seller", window=window, time="time")
    pairs = people.join(sellers, "id", "key", window=window, time="time", right_time="start")
    return pairs.map(lambda pair: (pair[0].id, pair[0].name))


def user_sessions(events):
    counts = source(events.bids).aggregate(Count(), "bidder", window=Session(PERIOD), time="time")
    return counts.map(lambda group: (group.key, group.start, group.value))


QUERIES = {
    1: currency_conversion,
    2: selection,
    3: local_items,
    4: average_price,
    5: hot_items,
    7: highest_bid,
    8: new_users,
    11: user_sessions,
}

SQL = {
    1: f"select auction, bidder, price * {EURO}::double from bids",
    2: "select auction, price from bids where auction % 123 = 0",
    3: """select name, auctions.id from auctions join people on seller = people.id
        where category = 10 and state in ('CA', 'ID', 'OR')""",
    4: """select category, avg(winning) from (
            select category, max(price) as winning from auctions a join bids b on a.id = auction
            where b.time between a.time and a.expires group by a.id, category
        ) group by category""",
    5: """select time_bucket(interval 2 second, time) - to_seconds(2 * back) as start, auction,
            count(*) as n from bids, range(5) as steps(back) group by 1, 2
        qualify n = max(n) over (partition by start)""",
    7: """select time, price from bids
        qualify price = max(price) over (partition by time_bucket(interval 10 second, time))""",
    8: """select distinct p.id, name from people p join auctions a on p.id = seller
        and time_bucket(interval 10 second, p.time) = time_bucket(interval 10 second, a.time)""",
    11: """select bidder, min(time), count(*) from (
            select *, count_if(is_first) over (partition by bidder order by time) as number from (
                select *, coalesce(
                    time - lag(time) over (partition by bidder order by time) >= interval 10 second,
                    true
                ) as is_first from bids
            )
        ) group by bidder, number""",
}
