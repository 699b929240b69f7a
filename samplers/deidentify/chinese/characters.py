"""The characters that Chinese names are made of, and the words that introduce a person."""

from faker.providers.person.zh_CN import Provider as Mainland
from faker.providers.person.zh_TW import Provider as Taiwan

COMPOUND_SURNAMES = (
    "欧阳|歐陽|司马|上官|诸葛|东方|皇甫|尉迟|公孙|慕容|长孙|宇文|司徒|夏侯|令狐|端木|独孤|南宫|轩辕|闻人|西门|申屠|呼延|钟离"
    "|司空|澹台|淳于|太叔|仲孙|濮阳|赫连|万俟|拓跋|百里|东郭|鲜于|闾丘|完颜"
    "|佐藤|铃木|高桥|田中|渡边|伊藤|山本|中村|加藤|吉田|山田"  # Japanese surnames.
)
_UNLISTED = (
    "郗庹爨佴谌眭笪迮宦郄茹芈厍逯尉阙蹇漆寇鞠鄂肖付闫逄蒯乜亓丛芦兰佘仝覃邝郦鄢冼岑缪"
    "竺敖匡丛蔚卞麦蔺佟雒阚宓芮邬訾禚刁甄荀胥晏蓝褚桑练祝季柯景简盛巫涂游詹温"
)
_MOSTLY_PLAIN_WORDS = set("都那和但位计门")  # Rare surnames that are far more often plain words.
_LISTED = {*Mainland.last_names, *Taiwan.last_names, *_UNLISTED}
SURNAMES = "".join(sorted(name for name in _LISTED - _MOSTLY_PLAIN_WORDS if len(name) == 1))
# Faker lists surnames by frequency.
FREQUENT_SURNAMES = {*list(Mainland.last_names)[:150], *list(Taiwan.last_names)[:60], *"肖付闫"}

GIVEN = frozenset(
    "伟芳娜秀英敏静丽强磊军洋勇艳杰娟涛明超兰霞平刚桂华建国文辉志玉红梅玲燕萍鹏飞鑫波斌宇浩凯健俊帆帅旭宁龙林欣佳怡"
    "婷雪琳晶倩颖慧丹莉莹洁璐瑶薇蕾露茜妍媛婧悦萌菲琪琦瑜瑾璇珊珍珠琴芬芝花荣春夏秋冬梦雨晴晓小子梓紫思诗嘉家雅涵"
    "轩泽睿博昊皓然晨辰阳天海江河山峰岩松柏森楠桐彬杨柳枫荷莲菊蓉薏芸芷若茹苗蔚蕊萱语诺依伊一亦奕艺毅义仁礼智信忠"
    "孝德福禄寿喜庆祥瑞吉利富贵宝金银铭锋钢铁锦钰兴旺盛昌成功立恒永远长久世代宏弘鸿洪广光亮星月云风雷霖霆震振正中东"
    "南西北卫民安康泰乐欢怀爱美淑贤惠婉柔娴娇娥姗姝妮婕嫣馨香凤鸾鹤翔羽翠碧青素彩虹霓雯冰清润淼源泉渊潇瀚澄滨沛沐"
    "汉良善友朋学士书墨哲彦谦诚朗航舟帧凡逸卓越达通进奇伦杭亚少绍继承传宗祖先元培坤乾培基城坚圣尧舜禹威武雄豪彪虎骏"
    "驰腾跃军兵胜维纬经绮纯缘心忆念恩慈悠恬情意愉晖曦昕昀昱晗晟景暄烨炜炎焱煜熙灿烁照燃栋梁柱楷树根枝叶榕槐桦彤婵"
    "可如宜容宸寒宽宾寅岚峻崇巍希常平幸康延彭征微志忻新方时昆昭朝望木朵杉果欧歌毓沁沙洲涓淇渝湘满溪灵玥玮环珂珺琛"
    "琼瑛璋甜田男畅皎真知祺禾科秉程竹笑筱策繁红绿群翰耀聪胤舒艾芮芹苏茂茵荔莎菁萧葵蓓蕴藤蝶裕誉谊贝赫轶辛运迪连道"
    "邦郁钧铮银锐镇闻雁霄靖韬韵顺颂颜香骁高鸣麒麟黎鼎齐大有生全发财才之力士加占向君启坚奎妙姣孟守定实尚展川巧巨帝"
    "勋伯妹仓犇苇鹃娣萱芊曼缨苓昉旻珏璟玺骞骐鋆喆堃玮祎筠"
    "偉麗強軍豔傑濤蘭剛華國輝紅鵬凱寧龍穎瑩潔悅榮夢曉詩軒澤陽楊蓮語諾藝義禮慶貴寶銘鋒錦興遠長廣雲風東衛樂愛賢鳳漢學書誠達進亞維儀"
)
# Characters that often follow a name, and are all but unknown inside one.
NOT_GIVEN = (
    "的了是在和跟给把被说吗呢吧啊呀哦嘛就也都还要去到让请电手地收订这那"
    "我你他她们不没有已下买寄发退帮对与及或号身本先女个用卡票单款费些仍"
)
# Characters of given names that are seldom words by themselves.
ONLY_IN_NAMES = (
    "伟芳娜娟涛霞玲燕萍鹏鑫斌宇浩凯俊帆旭欣佳怡婷琳倩颖慧莉莹璐瑶薇蕾茜妍媛婧悦菲琪琦瑜瑾璇珊琴芬梓嘉涵轩泽睿昊皓晨辰"
    "彬蓉芸芷茹蕊萱奕毅瑞铭锦钰霖霆淑婉娴娥姗妮婕嫣馨雯淼潇彦晖曦昕昀昱晗焱煜熙彤婵岚玥玮珂琛瑛杰伦磊凌荣敏丽艳辉"
    "傑偉瑩穎麗凱鵬倫"
)
ROLES = (
    "[员師师长任户客者东告偶亲友宾监裁士員長戶]|经理|助理|代理|[业车房店户机卡货]主|[学医先考]生|[骑选助]手|[员义护电]工|[居市村网]民"
    "|[事理款保件系请定责办诉有护证病订]人|[儿妻孙侄]子|[女婴]儿|丈夫|老[公婆板]|同[事学]|邻居|秘书|主管|顾问|教练|专家|记者"
    "|姓名|名[叫为]|其[子女父母妻夫中]|[母父]亲|[哥姐弟妹爸妈]|会计|司机|柜员|警官|法官|导游|[厨导]演?"
)
# The usual parts of Tibetan and Mongolian names, which have no surname.
NAME_PARTS = (
    "扎西|卓玛|顿珠|次仁|丹增|格桑|央金|达瓦|尼玛|洛桑|多吉|拉姆|旺堆|平措|巴特尔|其其格|娜仁|乌云|买买提"
    "|阿依|古丽(?:娜尔)?"
)
# Characters used to transliterate foreign names.
OF_SOUNDS = (
    "阿埃艾爱安奥巴贝本比彼伯博布查达戴丹德迪蒂杜顿多厄恩尔菲费芬弗夫福盖格哈汉赫华霍基吉加杰卡凯科克肯库"
    "拉莱兰朗劳勒雷里理利莉丽林琳卢鲁伦罗洛马玛迈麦曼梅蒙米姆穆莫纳娜奈内尼妮诺帕佩皮普奇齐乔切琼瑞萨塞赛"
    "森莎沙什史斯丝松苏索塔泰坦特提汀图托瓦万威韦维温沃乌西希谢辛逊雅亚耶伊因尤约泽扎詹兹佐"
)
